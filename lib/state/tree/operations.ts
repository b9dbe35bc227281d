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

/** Each verb's arguments. A surplus one is refused: `["remove", key, item]` must not remove the whole list. */
const FORMS = new Map<unknown, [least: number, most: number, names: string]>([
  ['set', [2, 2, 'a key and a value']],
  ['put', [3, 3, 'a key, a property and a value']],
  ['splice', [3, Infinity, 'a key, an index, a count and any items']],
  ['removeFirst', [2, 2, 'a key and a value']],
  ['removeAll', [2, 2, 'a key and a value']],
  ['remove', [1, 1, 'only a key; removeFirst and removeAll take items from a list']],
  ['removeTree', [1, 1, 'only a key']],
  ['check', [1, 2, 'a key, and a value unless it should be absent']],
]);

export const VERBS = [...FORMS.keys()] as Operation[0][];

function bad(message: string): ClusterError {
  return new ClusterError('BAD_ARGUMENT', message);
}

/** Checks anything that claims to be an operation, and gives it with its key passed through `expand`. */
export function checkOperation(operation: unknown, expand = (key: string): string => key): Operation<Json> {
  if (!Array.isArray(operation)) throw bad('an operation is a list, such as ["set", "cfg/port", 8080]');
  const [verb, given, first, second] = operation as [Operation[0], ...unknown[]];
  const form = FORMS.get(verb);
  if (!form) throw bad(`an operation is one of ${VERBS.join(', ')}`);
  if (operation.length <= form[0] || operation.length > form[1] + 1) throw bad(`${verb} takes ${form[2]}`);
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
  }
}
