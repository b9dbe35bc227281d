import { deepEqual, isObject, type Json } from '../../state/json.js';
import { compare } from './versions.js';

export type Test = (metadata: Json) => boolean;

/** Undefined if `list` is no list, so that an operator and its negation both fail. */
function includes(list: Json, item: Json): boolean | undefined {
  if (!Array.isArray(list)) return undefined;
  return typeof item === 'object' ? list.some(each => deepEqual(each, item)) : list.includes(item);
}

function contains(whole: Json, part: Json): boolean | undefined {
  return isObject(whole) ? typeof part === 'string' && Object.hasOwn(whole, part) : includes(whole, part);
}

/** The peer's value is on the left. */
export const COMPARISONS = new Map<unknown, (left: Json, right: Json) => boolean>([
  ['$eq', deepEqual],
  ['$ne', (left, right) => !deepEqual(left, right)],
  ['$gt', (left, right) => compare(left, right) > 0],
  ['$gte', (left, right) => compare(left, right) >= 0],
  ['$lt', (left, right) => compare(left, right) < 0],
  ['$lte', (left, right) => compare(left, right) <= 0],
  ['$in', (left, right) => includes(right, left) === true],
  ['$nin', (left, right) => includes(right, left) === false],
  ['$contains', (left, right) => contains(left, right) === true],
  ['$ncontains', (left, right) => contains(left, right) === false],
]);

export function allOf(tests: Test[]): Test {
  return metadata => tests.every(test => test(metadata));
}

export const CONNECTIVES = new Map<unknown, (tests: Test[]) => Test>([
  ['$and', allOf],
  ['$or', tests => metadata => tests.some(test => test(metadata))],
  ['$nor', tests => metadata => !tests.some(test => test(metadata))],
]);
