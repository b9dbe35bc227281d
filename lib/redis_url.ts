import { readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import { resolve } from 'node:path';
import { ClusterError, codeOf, messageOf } from './errors.js';

/** Where a server is and how to get in. Plain data, so it can be a constructor argument of a shared client. */
export interface Endpoint {
  host: string;
  port: number;
  username?: string;
  password?: string;
  /** `ca`, `key` and `crt` are absolute paths of PEM files, read at each connection. */
  tls?: { verify: boolean; ca?: string; key?: string; crt?: string };
}

export interface RedisEndpoint extends Endpoint {
  database: number;
}

export interface TlsOptions {
  host: string;
  servername?: string;
  rejectUnauthorized: boolean;
  ca?: string;
  key?: string;
  cert?: string;
}

/** The part of @redis/client's options that a URL decides. */
export interface RedisOptions {
  socket: { host: string; port: number } & ({ tls: false } | ({ tls: true } & TlsOptions));
  username?: string;
  password?: string;
  database: number;
}

const TLS_FILES = ['ca', 'key', 'crt'] as const;

/** Never quotes the URL: a mistyped one can have its password anywhere. */
export function badUrl(problem: string): ClusterError {
  return new ClusterError('BAD_URL', `the URL ${problem}`);
}

export function parseUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || url.hash || (url.host && url.pathname.includes('@'))) {
    throw badUrl('is not of the form scheme://user:password@host:port/path; percent-encode / ? # and % in a password');
  }
  return url;
}

export function percentDecoded(text: string, what: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw badUrl(`has a stray % in its ${what}; write it as %25`);
  }
}

export function flag(query: URLSearchParams, name: string): boolean | undefined {
  const value = query.get(name);
  if (value === null) return undefined;
  if (/^(|1|true|yes|on)$/i.test(value)) return true;
  if (/^(0|false|no|off)$/i.test(value)) return false;
  throw badUrl(`must set ${name} to true or false`);
}

/** An unknown query option is refused, since a misspelt `tls` would send the password in the clear. */
export function endpointOf(
  url: URL,
  scheme: { port: number; tlsPort?: number; secure?: boolean; options?: readonly string[] },
): Endpoint {
  const query = url.searchParams;
  const known = ['tls', 'verify', ...TLS_FILES, ...(scheme.options ?? [])];
  if ([...query.keys()].some(name => !known.includes(name))) {
    throw badUrl(`has an unknown query option; the options are ${known.join(', ')}`);
  }
  if (!url.hostname) throw badUrl('names no host');

  const files = TLS_FILES.filter(name => query.get(name)).map(name => [name, resolve(query.get(name)!)] as const);
  const verify = flag(query, 'verify');
  const implied = scheme.secure || files.length > 0 || verify !== undefined;
  const secure = flag(query, 'tls') ?? implied;
  if (implied && !secure) throw badUrl('both asks for TLS and turns it off');
  if (!query.get('key') !== !query.get('crt')) throw badUrl('must give both key and crt, or neither');
  return {
    host: url.hostname.replace(/^\[|\]$/g, '').toLowerCase(),
    port: Number(url.port || (secure && scheme.tlsPort) || scheme.port),
    username: percentDecoded(url.username, 'user name') || undefined,
    password: percentDecoded(url.password, 'password') || undefined,
    tls: secure ? { verify: verify ?? true, ...Object.fromEntries(files) } : undefined,
  };
}

/** `host:port`, which is safe to show. */
export function hostAndPort({ host, port }: Endpoint): string {
  return `${isIP(host) === 6 ? `[${host}]` : host}:${port}`;
}

/** A driver's error without the credentials, which a server may echo and a driver may attach. */
export function withoutSecrets(thrown: unknown, { username, password }: Endpoint): Error {
  const first: unknown = thrown instanceof AggregateError ? thrown.errors[0] : thrown;
  // A user name without a password is a token on some servers.
  const secret = password ?? username;
  // A Redis that lacks a command echoes its arguments cut short, and part of a password cannot be searched for.
  const text = messageOf(first).replace(/(, with args beginning with: ).*/s, '$1***');
  const message = secret ? text.replaceAll(secret, '***') : text;
  return Object.assign(new Error(message), { code: codeOf(first) });
}

/** Options for `tls.connect`, or undefined for a plain connection. */
export function tlsOptions({ host, tls }: Endpoint): TlsOptions | undefined {
  if (!tls) return undefined;
  const [ca, key, cert] = TLS_FILES.map(name => tls[name] && readFileSync(tls[name], 'utf8'));
  return { host, servername: isIP(host) ? undefined : host, rejectUnauthorized: tls.verify, ca, key, cert };
}

/** Reads `redis[s]://[user:password@]host[:port][/database]`. `options` names the caller's own query options. */
export function redisEndpoint(url: URL, options: readonly string[] = []): RedisEndpoint {
  const database = /^\/?(\d{0,9})\/?$/.exec(url.pathname)?.[1];
  if (database === undefined) throw badUrl('must have a database number as its path, or no path');
  const endpoint = endpointOf(url, { port: 6379, secure: url.protocol === 'rediss:', options });
  return { ...endpoint, database: Number(database) };
}

export function redisOptions(endpoint: Endpoint & { database?: number }): RedisOptions {
  const { host, port, username, password, database = 0 } = endpoint;
  const tls = tlsOptions(endpoint);
  return { socket: tls ? { ...tls, port, tls: true } : { host, port, tls: false }, username, password, database };
}
