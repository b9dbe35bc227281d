import { ClusterError } from '../../errors.js';
import { deepEqual, getOwn, isObject, type Json } from '../json.js';
import type { TreeData } from './data.js';
import type { Operation, TreeChange } from './operations.js';

/** The most keys in a tree, and the most items in a list. */
export const MAX_COUNT = 10_000_000;

function listAt(data: TreeData, key: string): Json[] {
  const value = data.values.get(key);
  if (value === undefined || Array.isArray(value)) return value ?? [];
  throw new ClusterError('NOT_A_LIST', `"${key}" does not hold a list`);
}

/** The change that an operation would make, if any. Throws if it does not suit the tree as it is. */
export function plan(data: TreeData, operation: Operation<Json>): TreeChange | undefined {
  const key = operation[1];
  const current = data.values.get(key);
  if (current === undefined && data.values.size >= MAX_COUNT && ['set', 'put', 'splice'].includes(operation[0])) {
    throw new ClusterError('TOO_LARGE', `the tree has ${MAX_COUNT} keys already`);
  }
  switch (operation[0]) {
    case 'set':
      return current === operation[2] ? undefined : { type: 'set', key, value: operation[2] };
    case 'put': {
      const [, , property, value] = operation;
      if (current !== undefined && !isObject(current)) {
        throw new ClusterError('NOT_AN_OBJECT', `"${key}" does not hold an object`);
      }
      if ((current && getOwn(current, property)) === (value ?? undefined)) return undefined;
      return { type: 'put', key, property, value };
    }
    case 'splice': {
      const [, , given, most, ...items] = operation;
      const { length } = listAt(data, key);
      const index = given < 0 ? Math.max(length + 1 + given, 0) : Math.min(given, length);
      const count = Math.min(most, length - index);
      if (length - count + items.length > MAX_COUNT) {
        throw new ClusterError('TOO_LARGE', `"${key}" would hold more than ${MAX_COUNT} items`);
      }
      return current && count + items.length === 0 ? undefined : { type: 'splice', key, index, count, items };
    }
    case 'removeFirst':
    case 'removeAll': {
      const [type, , value] = operation;
      return listAt(data, key).some(item => deepEqual(item, value)) ? { type, key, value } : undefined;
    }
    case 'remove':
      return current === undefined ? undefined : { type: 'remove', key };
    case 'removeTree':
      return data.has(key) ? { type: 'removeTree', key } : undefined;
    case 'check':
      if (deepEqual(current, operation[2])) return undefined;
      throw new ClusterError('CHECK_FAILED', `"${key}" does not hold the expected value`);
  }
}
