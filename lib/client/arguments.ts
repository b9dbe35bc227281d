import { isDeepStrictEqual } from 'node:util';
import type { Codec } from '../protocol/codec.js';
import type { Encoded } from '../protocol/encoded.js';
import type { Call } from './call.js';

export function encodeArguments(codec: Codec, args: unknown[], carrier: unknown): Encoded {
  const list = codec.transcode === undefined ? args : args.map(arg => codec.wrap(arg));
  return codec.encode(carrier === undefined ? list : [...list, carrier], true);
}

/**
 * What a call that waited is given when its own process turns out to lead: the caller's objects, as for any call on a
 * leader. Only plain data that the caller has changed since is replaced, by what it was when the call was made.
 */
export function argumentsAsCalled(codec: Codec, { args, payload, carrier }: Call): unknown[] {
  if (!payload || args?.every(arg => typeof arg !== 'object')) return args!;
  const snapshot = codec.decode(payload) as unknown[];
  if (carrier !== undefined) snapshot.pop();
  return snapshot.map((wrapped, index) => {
    const then = codec.unwrap(wrapped);
    if (!args) return then;
    const now = args[index];
    return !isDeepStrictEqual(now, then) && isPlainData(codec, now) ? then : now;
  });
}

function isPlainData(codec: Codec, value: unknown): boolean {
  try {
    return isDeepStrictEqual(codec.copy(value), value);
  } catch {
    return false;
  }
}
