import type { Peer } from '../state/engine/machine.js';
import type { JsonObject } from '../state/json.js';
import { hashOf } from './query/hash.js';
import type { ClientInfo } from './types.js';

/** What a peer keeps in the registry, as its `data`. */
export type Profile = {
  namespace: string;
  application: string;
  clientId: string;
  restricted: boolean;
  /** Set for the `baton` command, which no query finds. */
  hidden: boolean;
  address: string | null;
  operations: string[];
  metadata: JsonObject;
};

/** A peer of the registry, as queries see it. */
export interface Member extends Profile, Pick<Peer, 'id' | 'name' | 'pid' | 'host'> {
  readonly seeds: readonly [number, number];
}

export function nameOf(namespace: string, application: string, clientId: string): string {
  return `${namespace}/${application}/${clientId}`;
}

export function memberOf({ id, name, pid, host, data }: Peer): Member {
  const { namespace, application, clientId, restricted, hidden, address, operations, metadata } = data as Profile;
  const seeds = [hashOf(name, 1), hashOf(name, 2)] as const;
  // Listing the fields gives every member one shape, which a scan of thousands depends on.
  return {
    id,
    name,
    pid,
    host,
    seeds,
    namespace,
    application,
    clientId,
    restricted,
    hidden,
    address,
    operations,
    metadata,
  };
}

export function infoOf({ application, clientId, pid, restricted, address, metadata }: Member): ClientInfo {
  return { application, clientId, pid, restricted, address, metadata };
}
