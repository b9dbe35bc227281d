import { ClusterError } from '../errors.js';

export type Json = null | boolean | number | string | Json[] | JsonObject;
export interface JsonObject {
  [property: string]: Json;
}

export const MAX_DEPTH = 128;
/** The most characters of JSON in one change. */
export const MAX_CHANGE_SIZE = 16 * 2 ** 20;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Whether an object is a literal of this realm or another, not an instance of a class. */
export function isPlain(value: object): boolean {
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** What JSON would alter in `value`, then the path to it from the inside out. */
function findFault(value: unknown, depth: number): string[] | undefined {
  if (typeof value === 'string' || typeof value === 'boolean' || value === null) return undefined;
  if (typeof value === 'number') return Number.isFinite(value) ? undefined : [String(value)];
  if (typeof value !== 'object') return [value === undefined ? 'undefined' : `a ${typeof value}`];
  if (depth === 0) throw new ClusterError('BAD_VALUE', `a value is circular or more than ${MAX_DEPTH} levels deep`);
  if (Array.isArray(value)) {
    for (let index = 0; index < value.length; index++) {
      const fault = findFault(value[index], depth - 1);
      if (fault) return [...fault, String(index)];
    }
    return undefined;
  }
  if (!isPlain(value)) return [`an instance of ${value.constructor?.name}`];
  for (const property in value) {
    const child = (value as Record<string, unknown>)[property];
    const fault = child === undefined ? undefined : findFault(child, depth - 1);
    if (fault) return [...fault, property];
  }
  return undefined;
}

/** Refuses whatever would not come back from JSON as it went in. An undefined property counts as absent. */
export function checkJson(value: unknown, what: string, depth = MAX_DEPTH): asserts value is Json {
  const fault = findFault(value, depth);
  if (!fault) return;
  const place = fault.length > 1 ? ` at ${fault.slice(1).reverse().join('.')}` : '';
  throw new ClusterError('BAD_VALUE', `${what} must be plain JSON, but there is ${fault[0]}${place}`);
}

export function checkSize(text: string): string {
  if (text.length <= MAX_CHANGE_SIZE) return text;
  throw new ClusterError('TOO_LARGE', `a change of ${text.length} characters is over the limit of ${MAX_CHANGE_SIZE}`);
}

/** A frozen copy, which later changes by the caller cannot reach. */
export function frozenCopy<Value>(value: Value, what: string): Value {
  checkJson(value, what);
  return deepFreeze(JSON.parse(checkSize(JSON.stringify(value))) as Value);
}

/** Stops at a frozen object, whose contents are taken to be frozen already. */
export function deepFreeze<Value>(value: Value): Value {
  if (typeof value !== 'object' || value === null || Object.isFrozen(value)) return value;
  for (const child of Array.isArray(value) ? value : Object.values(value)) deepFreeze(child);
  return Object.freeze(value);
}

export function getOwn(object: JsonObject, property: string): Json | undefined {
  return Object.hasOwn(object, property) ? object[property] : undefined;
}

/** Sets a property, be it `__proto__`, or deletes it if `value` is undefined. */
export function setOwn(object: JsonObject, property: string, value: Json | undefined): void {
  if (value === undefined) delete object[property];
  else if (property !== '__proto__') object[property] = value;
  else Object.defineProperty(object, property, { value, writable: true, enumerable: true, configurable: true });
}

/** Equality of JSON values, whatever the order of properties. */
export function deepEqual(a: unknown, b: unknown): boolean {
  if (a === b) return true;
  if (Array.isArray(a)) return Array.isArray(b) && a.length === b.length && a.every((x, i) => deepEqual(x, b[i]));
  if (!isObject(a) || !isObject(b) || !isPlain(a) || !isPlain(b)) return false;
  return (
    Object.keys(a).every(property => deepEqual(a[property], getOwn(b, property))) &&
    Object.keys(b).every(property => b[property] === undefined || Object.hasOwn(a, property))
  );
}

/** `Array.prototype.splice` for any number of items: spreading a long list overflows the stack. */
export function spliceList(list: Json[], index: number, count: number, items: readonly Json[]): Json[] {
  if (items.length <= 1024) return list.splice(index, count, ...items);
  const tail = list.splice(index + count);
  const removed = list.splice(index);
  for (const item of items) list.push(item);
  for (const item of tail) list.push(item);
  return removed;
}
