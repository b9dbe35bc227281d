import { ClusterError } from '../../errors.js';
import { checkJson, type Json } from '../json.js';
import { checkKey } from './keys.js';

/** One step of a batch. `check` fails the batch unless the key has that value or, given none, is absent. */
export type Operation<Value = unknown> =
  | readonly [verb: 'set', key: string, value: Value]
  | readonly [verb: 'put', key: string, property: string, value: Value]
  | readonly [verb: 'splice', key: string, index: number, count: number, ...items: Value[]]
  | readonly [verb: 'removeFirst' | 'removeAll', key: string, value: Value]
  | readonly [verb: 'remove' | 'removeTree', key: string]
  | readonly [verb: 'check', key: string, expected?: Value];

/** What a listener is told. A splice's index and count are within the list as it was. */
export type TreeChange =
  | { type: 'set'; key: string; value: Json; transient?: true }
  | { type: 'put'; key: string; property: string; value: Json }
  | { type: 'splice'; key: string; index: number; count: number; items: Json[] }
  | { type: 'removeFirst' | 'removeAll'; key: string; value: Json }
  | { type: 'remove' | 'removeTree'; key: string };

export type TreeEntry = [key: string, value: Json];

function bad(message: string): ClusterError {
  return new ClusterError('BAD_ARGUMENT', message);
}

/** Checks anything that claims to be an operation, and gives it with its key passed through `expand`. */
export function checkOperation(operation: unknown, expand = (key: string): string => key): Operation<Json> {
  if (!Array.isArray(operation)) throw bad('an operation is a list, such as ["set", "cfg/port", 8080]');
  const [verb, given, first, second] = operation as unknown[];
  checkKey(given);
  const key = expand(given);
  switch (verb) {
    case 'set':
    case 'removeFirst':
    case 'removeAll':
      checkJson(first, 'a value');
      return [verb, key, first];
    case 'put': {
      const value = second ?? null;
      if (typeof first !== 'string') throw bad(`put needs the name of a property of "${key}", as a string`);
      checkJson(value, 'a value');
      return [verb, key, first, value];
    }
    case 'splice': {
      const items: unknown = operation.slice(4);
      if (!Number.isSafeInteger(first) || !Number.isSafeInteger(second) || (second as number) < 0) {
        throw bad(`splice needs a whole index into "${key}", and a whole count from 0 up`);
      }
      checkJson(items, 'the items');
      return [verb, key, first as number, second as number, ...(items as Json[])];
    }
    case 'remove':
    case 'removeTree':
      return [verb, key];
    case 'check':
      if (first === undefined) return [verb, key];
      checkJson(first, 'a value');
      return [verb, key, first];
    default:
      throw bad('an operation is one of set, put, splice, removeFirst, removeAll, remove, removeTree and check');
  }
}
