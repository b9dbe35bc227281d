import type { IncomingMessage } from 'node:http';
import type { TLSSocket } from 'node:tls';
import { ClusterError } from '../errors.js';

/** As a browser would send it: in lower case, without a default port or a final slash. */
function normalize(given: unknown): string {
  const url = typeof given === 'string' && URL.canParse(given) ? new URL(given) : undefined;
  const origin = `${url?.protocol}//${url?.host}`;
  if (url?.host && !url.host.includes('*') && [origin, `${origin}/`].includes(url.href)) return origin;
  throw new ClusterError('BAD_ARGUMENT', `an origin is written like https://app.example.com, not "${String(given)}"`);
}

/** Gives the test of whether a request may come from where it does. Only browsers say, and they always do. */
export function originCheck(origins: readonly string[] = []): (request: IncomingMessage) => boolean {
  if (!Array.isArray(origins)) throw new ClusterError('BAD_ARGUMENT', 'origins must be a list');
  const listed = new Set(origins.map(normalize));
  return ({ headers, socket }) => {
    // The second is its name in version 8 of WebSocket, which `ws` accepts.
    const origin = headers.origin ?? headers['sec-websocket-origin']?.toString();
    const host = headers.host?.toLowerCase();
    if (origin === undefined || listed.has(origin) || origin === `https://${host}`) return true;
    return origin === `http://${host}` && !(socket as TLSSocket).encrypted;
  };
}
