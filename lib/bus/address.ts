import { badUrl, endpointOf, flag, hostAndPort, parseUrl, percentDecoded, redisEndpoint } from '../redis_url.js';
import type { Endpoint } from '../redis_url.js';

export interface BrokerAddress extends Endpoint {
  kind: 'redis' | 'nats' | 'mqtt' | 'postgres';
  /** What goes before each topic on the broker, or on PostgreSQL the database. */
  path: string;
  /** The user name may be a placeholder, as ipc-pubsub's Redis URLs have it. */
  anyUser?: boolean;
}

export type Address = BrokerAddress | { kind: 'spm' | 'mpm'; path: string };

/** libpq's names for the TLS options, which pasted PostgreSQL URLs carry. */
const LIBPQ_FILES = { sslrootcert: 'ca', sslkey: 'key', sslcert: 'crt' };
const LIBPQ_MODES = /^(?:(disable|allow)|prefer|require|verify-ca|verify-full)$/;

function prefixOf(url: URL, path = url.pathname.split('/')[1] ?? ''): string {
  const prefix = url.searchParams.get('prefix') ?? path;
  if (prefix.length > 128 || !/^(?:[\w:%~=-]+(?:\.[\w:%~=-]+)*)?$/.test(prefix)) {
    throw badUrl('must have a prefix of at most 128 letters, digits and _ - : = ~ % or inner dots');
  }
  return prefix;
}

function postgresAddress(url: URL): Address {
  const query = url.searchParams;
  for (const [theirs, ours] of Object.entries(LIBPQ_FILES)) {
    if (query.has(theirs)) query.set(ours, query.get(theirs)!);
  }
  if (query.has('sslmode')) {
    const mode = LIBPQ_MODES.exec(query.get('sslmode')!);
    if (!mode) throw badUrl('has an unknown sslmode');
    if (flag(query, 'tls') === Boolean(mode[1])) throw badUrl('both asks for TLS and turns it off');
    query.set('tls', String(!mode[1]));
  }
  const path = percentDecoded(url.pathname.slice(1), 'database name');
  if (!path) throw badUrl('must have the database name as its path');
  const options = ['sslmode', ...Object.keys(LIBPQ_FILES)];
  return { kind: 'postgres', ...endpointOf(url, { port: 5432, options }), path };
}

export function parseAddress(text: string): Address {
  const url = parseUrl(text);
  const scheme = url.protocol.slice(0, -1);
  const options = ['prefix'];
  switch (scheme) {
    case 'spm':
    case 'mpm':
      if (url.username || url.password || url.search) throw badUrl(`must be ${scheme}: and a name, with nothing more`);
      return { kind: scheme, path: url.host + url.pathname };
    case 'rpm+redis':
      return { kind: 'redis', ...endpointOf(url, { port: 6379, options }), path: prefixOf(url), anyUser: true };
    case 'redis':
    case 'rediss': {
      // Redis channels belong to no database, so URLs that differ only there share a connection.
      const { database: _database, ...endpoint } = redisEndpoint(url, options);
      return { kind: 'redis', ...endpoint, path: prefixOf(url, '') };
    }
    case 'rpm+nats':
    case 'nats':
      return { kind: 'nats', ...endpointOf(url, { port: 4222, options }), path: prefixOf(url) };
    case 'rpm+mqtt':
    case 'mqtt':
    case 'mqtts': {
      const endpoint = endpointOf(url, { port: 1883, tlsPort: 8883, secure: scheme === 'mqtts', options });
      return { kind: 'mqtt', ...endpoint, path: prefixOf(url) };
    }
    case 'rpm+pgsql':
    case 'postgres':
    case 'postgresql':
      return postgresAddress(url);
    default:
      throw badUrl(
        'must start with spm:, mpm:, redis://, rediss://, nats://, mqtt://, mqtts://, postgres://, ' +
          'rpm+redis://, rpm+nats://, rpm+mqtt:// or rpm+pgsql://',
      );
  }
}

/** The address without credentials or options, for channel names and messages. */
export function labelOf(address: Address): string {
  if (!('host' in address)) return `${address.kind}:${address.path}`;
  return `${address.kind}://${hostAndPort(address)}${address.path && '/'}${address.path}`;
}
