import { checkLength, jsonText } from './checks.js';

/** JSON text or bytes, which a leader passes on unread. The empty text is no payload. */
export type Body = string | Uint8Array;

const MAX_SIZE = 4 * 2 ** 20;

export function encodePayload(payload: unknown): Body {
  if (payload instanceof Uint8Array) return Buffer.from(checkLength('a payload', payload, MAX_SIZE));
  return payload === undefined ? '' : jsonText('a payload', payload, MAX_SIZE);
}

export function decodePayload(body: Body): unknown {
  if (typeof body !== 'string') return body;
  return body === '' ? undefined : JSON.parse(body);
}
