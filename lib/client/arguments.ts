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
 * leader, unless they have changed since the call was made.
 */
export function argumentsAsCalled(codec: Codec, { args, payload, carrier }: Call): unknown[] {
  if (!payload) return args!;
  const snapshot = codec.decode(payload) as unknown[];
  if (args && encodesAs(codec, args, carrier, snapshot)) return args;
  if (carrier !== undefined) snapshot.pop();
  return snapshot.map(arg => codec.unwrap(arg));
}

function encodesAs(codec: Codec, args: unknown[], carrier: unknown, snapshot: unknown[]): boolean {
  try {
    return isDeepStrictEqual(codec.decode(encodeArguments(codec, args, carrier)), snapshot);
  } catch {
    return false;
  }
}
