import { ClusterError } from '../errors.js';
import { checkJson, isObject } from '../state/json.js';

const NAME = /^[^/\p{Cc}]{1,200}$/u;
const MAX_NONCE_SIZE = 1024;
export const MAX_DELAY = 2 ** 31 - 1;

export function badArgument(message: string): ClusterError {
  return new ClusterError('BAD_ARGUMENT', message);
}

export function checkName(what: string, name: unknown): string {
  if (typeof name === 'string' && NAME.test(name)) return name;
  throw badArgument(`${what} must be a string of 1 to 200 characters, with no slash or control character`);
}

export function checkWhole(what: string, value: number, least: number, most: number): number {
  if (Number.isInteger(value) && value >= least && value <= most) return value;
  throw badArgument(`${what} must be a whole number from ${least} to ${most}`);
}

/** Refuses unknown fields, since a misspelt `query` or `namespace` would send work to the wrong peers. */
export function checkFields<Given>(what: string, given: Given, fields: readonly string[]): Given {
  if (!isObject(given)) throw badArgument(`${what} takes an object: { ${fields.join(', ')} }`);
  for (const field in given) {
    if (!fields.includes(field)) throw badArgument(`${what} has no "${field}"; it takes { ${fields.join(', ')} }`);
  }
  return given;
}

export function checkNonce(nonce: unknown): string | null {
  if (nonce === undefined) return null;
  if (typeof nonce === 'string' && nonce.length <= MAX_NONCE_SIZE) return nonce;
  throw badArgument(`nonce must be a string of at most ${MAX_NONCE_SIZE} characters`);
}

export function checkLength<Sized extends { length: number }>(what: string, value: Sized, most: number): Sized {
  if (value.length <= most) return value;
  throw new ClusterError('TOO_LARGE', `${what} has a size of ${value.length}, over the limit of ${most}`);
}

export function jsonText(what: string, value: unknown, most: number): string {
  checkJson(value, what);
  return checkLength(what, JSON.stringify(value), most);
}
