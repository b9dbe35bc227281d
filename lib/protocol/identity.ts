import { createHash } from 'node:crypto';
import { canonical } from './canonical.js';

/** Which channel a client wants. */
export interface Identity {
  name: string;
  /** Of the constructor's arguments. A pinned or old peer has none and matches by name. */
  digest?: string;
  /** A short digest of each argument or its keys, only to tell the user where two clients differ. */
  parts?: Record<string, string>;
}

const MAX_PARTS = 200;
const MAX_PART_NAME = 100;

export function hash(text: string): string {
  return createHash('sha256').update(text).digest('hex').slice(0, 32);
}

const LONGEST_KEY = 256;

/** A key of bounded length. V8 hashes a very long string by its length alone, so a Map of such keys is quadratic. */
export function shortKey(key: string): string {
  return key.length <= LONGEST_KEY ? key : `${key.slice(0, LONGEST_KEY / 2)}… ${hash(key)}`;
}

/** Functions and class instances (loggers, agents) differ between processes without meaning another upstream. */
function digestOf(value: unknown): string {
  return hash(canonical(value, () => undefined));
}

export function identify(name: string, args: unknown[]): Identity {
  const absent = digestOf(undefined);
  const digests = args.map(digestOf);
  while (digests.at(-1) === absent) digests.pop();
  const parts = args
    .flatMap((arg, index): [string, unknown][] =>
      typeof arg === 'object' && arg !== null && Object.getPrototypeOf(arg) === Object.prototype
        ? Object.entries(arg).map(([key, value]) => [`arguments[${index}].${key}`.slice(0, MAX_PART_NAME), value])
        : [[`arguments[${index}]`, arg]],
    )
    .slice(0, MAX_PARTS)
    .map(([key, value]) => [key, digestOf(value).slice(0, 8)] as const)
    .filter(([, digest]) => !absent.startsWith(digest));
  return { name, digest: hash(digests.join()), parts: Object.fromEntries(parts) };
}

export function isSameChannel(a: Identity, b: Identity): boolean {
  return a.name === b.name && (a.digest === undefined || b.digest === undefined || a.digest === b.digest);
}

/** The arguments that keep two clients of one name apart. */
export function differingParts({ parts: a = {} }: Identity, { parts: b = {} }: Identity): string[] {
  return Object.keys({ ...a, ...b }).filter(key => a[key] !== b[key]);
}
