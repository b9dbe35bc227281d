import { badUrl, flag, hostAndPort, parseUrl, redisEndpoint, type RedisEndpoint } from '../redis_url.js';

/** A server, and the part of it that one application uses. */
export interface Address extends RedisEndpoint {
  prefix: string;
  /** Whether a store that is not there may be made. */
  create: boolean;
}

/** Reads `redis[s]://[user:password@]host[:port][/database][?prefix=name&create=false]`. */
export function addressOf(text: string): Address {
  const url = parseUrl(text);
  if (!/^rediss?:$/.test(url.protocol)) throw badUrl('must start with redis:// or rediss://');
  const endpoint = redisEndpoint(url, ['prefix', 'create']);
  const prefix = url.searchParams.get('prefix') ?? 'baton';
  if (!/^[\w.:-]{1,100}$/.test(prefix)) throw badUrl('must have a prefix of 1 to 100 letters, digits and _ . : -');
  return { ...endpoint, prefix, create: flag(url.searchParams, 'create') ?? true };
}

/** The URL without its credentials. */
export function labelOf(address: Address): string {
  return `redis${address.tls ? 's' : ''}://${hostAndPort(address)}/${address.database}?prefix=${address.prefix}`;
}

/** The keys of one group share a hash slot, as a script needs. Different groups spread over a cluster. */
export function keyOf({ prefix }: Address, group: string, key: string): string {
  return `${prefix}:{${prefix}/${group}}:${key}`;
}
