import type { JsonObject } from '../../state/json.js';
import { parseQuery, refuse, stringAt } from './parse.js';

/** A query as it travels. The key is kept apart, so that queries which differ only in it share their matches. */
export type PackedQuery = [text: string, key: string | null];

const MAX_SIZE = 2 ** 16;
const MAX_KEY_SIZE = 1024;
const OBJECT = Symbol('object');
const LIST = Symbol('list');
const END = Symbol('end');

/** The last query that was checked, as a flat list of its parts. Comparing with that costs far less than a check. */
const parts: unknown[] = [];
let lastText = '';

/** Writes over `parts` from `at` on if `isWriting`, and otherwise compares. Gives the next position, or -1. */
function walk(value: unknown, at: number, isWriting: boolean): number {
  if (typeof value !== 'object' || value === null) return step(value, at, isWriting);
  const isQuery = at === 0;
  if (Array.isArray(value)) {
    at = step(LIST, at, isWriting);
    for (let index = 0; index < value.length && at >= 0; index++) at = walk(value[index], at, isWriting);
    return step(END, at, isWriting);
  }
  if (Object.getPrototypeOf(value) !== Object.prototype) return -1;
  at = step(OBJECT, at, isWriting);
  for (const field in value) {
    if (isQuery && field === 'key') continue;
    if ((at = step(field, at, isWriting)) < 0) return -1;
    at = walk((value as JsonObject)[field], at, isWriting);
  }
  return step(END, at, isWriting);
}

function step(part: unknown, at: number, isWriting: boolean): number {
  if (at < 0) return -1;
  if (isWriting) parts[at] = part;
  return parts[at] === part ? at + 1 : -1;
}

function textOf(query: JsonObject): string {
  parseQuery(query);
  const text = JSON.stringify(query.key === undefined ? query : { ...query, key: undefined });
  if (text.length > MAX_SIZE) refuse('query', `is over ${MAX_SIZE} characters long as JSON`);
  lastText = walk(query, 0, true) < 0 ? '' : text;
  return text;
}

/** Checks a caller's query, and copies it. */
export function packQuery(query: unknown): PackedQuery {
  const text = lastText && walk(query, 0, false) >= 0 ? lastText : textOf(query as JsonObject);
  const key = stringAt('query.key', (query as JsonObject).key);
  if (key !== undefined && key.length > MAX_KEY_SIZE) refuse('query.key', `is over ${MAX_KEY_SIZE} characters long`);
  return [text, key ?? null];
}
