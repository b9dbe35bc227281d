import { mkdir, realpath } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { ClusterError, messageOf } from '../../errors.js';
import type cluster from '../../index.js';
import { addressOf, labelOf } from '../../redis/address.js';
import { loadDriver } from '../../redis/connection.js';
import { openLmdb } from './lmdb.js';
import { openMemory } from './memory.js';
import { openRedis } from './redis.js';
import type { OpenStorage } from './storage.js';

/** What a URL stands for: which processes meet, and the storage that their leader opens. */
export interface Location {
  election: cluster.ClusterOptions;
  open: OpenStorage;
}

/** The folder of a file: URL, as it was written. No shell expands a `~` that follows `file:`, so that is done here. */
export function folderOf(url: string): string | undefined {
  if (!/^file:/i.test(url)) return undefined;
  if (/^file:~(\/|$)/i.test(url)) return join(homedir(), url.slice('file:~'.length));
  return /^file:\/\//i.test(url) ? fileURLToPath(url) : url.slice('file:'.length);
}

async function locateFolder(url: string, space: string): Promise<Location> {
  try {
    const given = folderOf(url);
    if (!given) throw new Error('write it like file:./run/state');
    await mkdir(given, { recursive: true, mode: 0o700 });
    const folder = await realpath(given);
    // Single mode, which the environment may ask for, would give one folder several leaders.
    const name = `${space}:${folder.slice(-400)}`;
    const election = { name, scope: `file:${folder}`, identity: folder, singleMode: false };
    return { election, open: () => openLmdb(join(folder, `${space}.mdb`)) };
  } catch (cause) {
    throw new ClusterError('BAD_URL', `cannot use ${url} as a folder: ${messageOf(cause)}`, { cause });
  }
}

function locateRedis(url: string, space: string): Location {
  const address = addressOf(url);
  // A follower that loaded the driver only on taking over would make every failover wait for it.
  loadDriver();
  const election = { name: `${space}:${labelOf(address)}`, identity: JSON.stringify(address) };
  return { election, open: user => openRedis(address, space, user) };
}

/** `space` keeps apart the logs of different features at one URL. */
export async function locate(url: string, space: string): Promise<Location> {
  const [, scheme = '', rest = ''] = /^([a-z][a-z\d+]*):(.*)$/is.exec(url) ?? [];
  switch (scheme.toLowerCase()) {
    case 'file':
      return locateFolder(url, space);
    case 'redis':
    case 'rediss':
      return locateRedis(url, space);
    case 'memory':
      return { election: { name: `${space}:memory:${rest}`, singleMode: true }, open: openMemory };
    case 'mpm':
      if (space === 'mesh' && rest) return { election: { name: `mesh:mpm:${rest}`, identity: rest }, open: openMemory };
      throw new ClusterError(
        'BAD_URL',
        'mpm: stores nothing, so it is only for a mesh, and needs an id, as in mpm:shop',
      );
    default:
      throw new ClusterError('BAD_URL', `a store's URL starts with file:, redis:// or memory:, as in file:./run/state`);
  }
}
