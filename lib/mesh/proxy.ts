import { ClusterError, messageOf } from '../errors.js';
import { badArgument, checkFields, checkWhole, jsonText, MAX_DELAY } from './checks.js';
import type { ProxyRequest } from './types.js';

const FIELDS = ['route', 'method', 'headers', 'body', 'timeout', 'signal'];
const MAX_ADDRESS_SIZE = 2048;

/** The base URL of a peer's server, without a final slash. */
export function checkAddress(address: unknown): string {
  const url = typeof address === 'string' && address.length <= MAX_ADDRESS_SIZE ? URL.parse(address) : null;
  if (url && /^https?:$/.test(url.protocol) && url.href === url.origin + url.pathname)
    return url.href.replace(/\/$/, '');
  throw badArgument('address must be an http: or https: URL with no credentials or query, as in http://127.0.0.1:8080');
}

function urlOf(address: string, route: string): URL {
  const url = new URL(`${address}/${route.replace(/^\//, '')}`);
  if (url.href.startsWith(`${address}/`)) return url;
  throw badArgument(`the route "${route}" leads outside the peer's address`);
}

/** `fetch` would send any other object as the text "[object Object]". */
function isRawBody(body: object): boolean {
  return (
    ArrayBuffer.isView(body) ||
    Symbol.asyncIterator in body ||
    [ArrayBuffer, Blob, FormData, URLSearchParams].some(type => body instanceof type)
  );
}

function requestOf(url: URL, { method, headers, body }: ProxyRequest): Request {
  const isJson = typeof body === 'object' && body !== null && !isRawBody(body);
  const content = (isJson ? jsonText('a body', body, Infinity) : body) as RequestInit['body'];
  try {
    const all = new Headers(headers);
    if (isJson && !all.has('content-type')) all.set('content-type', 'application/json');
    return new Request(url, { method: method?.toUpperCase(), headers: all, body: content, duplex: 'half' });
  } catch (cause) {
    throw new ClusterError('BAD_ARGUMENT', `cannot make the request: ${messageOf(cause)}`, { cause });
  }
}

function unlessAborted<Result>(work: Promise<Result>, signal: AbortSignal): Promise<Result> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    signal.addEventListener('abort', abort);
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  });
}

/** A redirect is returned, not followed: it could send the request and its headers anywhere. */
export async function proxy(findAddress: () => Promise<string>, request: ProxyRequest): Promise<Response> {
  const { route, timeout = 10_000, signal: given } = checkFields('proxy', request, FIELDS);
  if (typeof route !== 'string') throw badArgument('route must be a string, such as /health');
  if (given && !(given instanceof AbortSignal)) throw badArgument('signal must be an AbortSignal');
  given?.throwIfAborted();
  // AbortSignal.any holds its sources weakly, so it could lose an AbortSignal.timeout to the collector.
  const deadline = new AbortController();
  const expire = (): void => deadline.abort(new ClusterError('NO_REPLY', `no complete response in ${timeout} ms`));
  const timer = setTimeout(expire, checkWhole('timeout', timeout, 1, MAX_DELAY)).unref();
  const signal = given ? AbortSignal.any([given, deadline.signal]) : deadline.signal;
  try {
    const address = await unlessAborted(findAddress(), signal);
    return await fetch(requestOf(urlOf(address, route), request), { signal, redirect: 'manual' }).catch(
      (cause: Error) => {
        signal.throwIfAborted();
        throw new ClusterError('PROXY_FAILED', `${address} failed: ${messageOf(cause.cause ?? cause)}`, { cause });
      },
    );
  } catch (error) {
    clearTimeout(timer);
    throw error;
  }
}
