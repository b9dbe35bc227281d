import { existsSync } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { ClusterError, codeOf } from '../errors.js';
import { addressOf } from '../redis/address.js';
import { newId } from './engine/engine.js';
import { Log } from './engine/log.js';
import type { Context, Machines } from './engine/machine.js';
import { Peers } from './engine/peers.js';
import { State } from './engine/state.js';
import { openLmdb } from './storage/lmdb.js';
import { folderOf } from './storage/locate.js';
import { openRedis } from './storage/redis.js';
import type { Storage } from './storage/storage.js';

export interface CopyOptions {
  signal: AbortSignal;
  /** How many chunks of a snapshot have crossed the network. */
  progress?: (done: number, total: number) => void;
}

const TIMEOUT = 30_000;

/** Machines that are never started, so they only apply, save and load. */
function idleState(machines: Machines): State {
  const state = new State();
  const peers = new Peers(state, () => {});
  const context: Context = {
    host: '',
    peers,
    recovering: undefined,
    isAttached: () => false,
    catchUp: () => undefined,
    submit: async () => {},
    send() {},
    relay() {},
  };
  state.machines.set('peers', peers);
  for (const [name, create] of Object.entries(machines)) state.machines.set(name, create(context));
  return state;
}

/** An outage ends the work, for a storage that is away answers with what it knew before. */
async function withStorage<Result>(
  url: string,
  space: string,
  create: boolean,
  { signal, progress }: CopyOptions,
  work: (storage: Storage) => Promise<Result>,
): Promise<Result> {
  signal.throwIfAborted();
  let fail!: (reason: unknown) => void;
  const failed = new Promise<never>((_, reject) => (fail = reject));
  failed.catch(() => {});
  signal.addEventListener('abort', () => fail(signal.reason));
  const folder = folderOf(url);
  let storage: Storage;
  if (folder) {
    const file = join(folder, `${space}.mdb`);
    if (create) await mkdir(folder, { recursive: true, mode: 0o700 });
    else if (!existsSync(file)) throw new ClusterError('NO_STORE', `there is no store in ${folder}`);
    storage = await openLmdb(file, { beside: !create });
  } else if (/^rediss?:/i.test(url)) {
    const reachable = (yes: boolean, reason?: Error): void => (yes ? undefined : fail(reason));
    const user = {
      host: newId(),
      timeout: TIMEOUT,
      isSuccessor: false,
      abandoned: signal,
      relayed() {},
      witnessed() {},
      reachable,
      progress,
    };
    storage = await openRedis({ ...addressOf(url), create }, space, user);
  } else throw new ClusterError('BAD_URL', 'the URL must start with file: or redis://, as in file:./run/state');
  return Promise.race([failed, work(storage)]).finally(() => storage.close());
}

/** Replays a log up to its present end, and follows it no further. A file is read within one turn, and so in one transaction. */
async function replay(storage: Storage, machines: Machines): Promise<State> {
  let result!: State;
  const never = new Promise<never>(() => {});
  const past: Storage = {
    snapshot: () => storage.snapshot(),
    head: () => storage.head(),
    async read(after) {
      const entries = await (result ? never : storage.read(after));
      // A storage that has been closed gives none, at once and for ever.
      if (entries.length === 0) throw new ClusterError('CLOSED', 'the store was closed while it was being read');
      return entries;
    },
    append: () => never,
    compact: () => never,
    close: async () => {},
  };
  await new Log(past, {
    create: () => idleState(machines),
    adopt: state => (result = state),
    warn() {},
    fail() {},
  }).start();
  return result;
}

/** Undefined if there is no such store. */
function unlessAbsent(error: unknown): undefined {
  if (codeOf(error) !== 'NO_STORE') throw error;
}

/** One moment of a store, which may be in use, as it would be once all of its peers had left. */
export async function copyOut(
  url: string,
  space: string,
  machines: Machines,
  options: CopyOptions,
): Promise<string[] | undefined> {
  const state = await withStorage(url, space, false, options, storage => replay(storage, machines)).catch(unlessAbsent);
  if (!state) return undefined;
  const peers = state.machine('peers') as Peers;
  for (const { id } of Array.from(peers.values())) peers.apply(['leave', id], id, Date.now());
  return state.save();
}

function notEmpty(space: string): ClusterError {
  return new ClusterError(
    'STORE_EXISTS',
    `the target already has a ${space} store, which was left as it is: import into a new folder or prefix`,
  );
}

async function hasSnapshot(chunks: string[], storage: Storage): Promise<boolean> {
  let count = 0;
  for await (const chunk of (await storage.snapshot()).chunks) if (chunk !== chunks[count++]) return false;
  return count === chunks.length;
}

/**
 * Throws unless these chunks can be loaded, and nothing else has ever been stored at the URL. Resolves to whether
 * they still have to be copied in, which they do not if an earlier import got that far.
 */
export async function checkCopyIn(
  url: string,
  space: string,
  machines: Machines,
  chunks: string[],
  options: CopyOptions,
): Promise<boolean> {
  const state = idleState(machines);
  for (const chunk of chunks) state.load(chunk);
  const isDone = await withStorage(url, space, false, options, async storage => {
    const head = await storage.head();
    if (head === 0) return false;
    if (head === 1 && (await hasSnapshot(chunks, storage))) return true;
    throw notEmpty(space);
  }).catch(unlessAbsent);
  return !isDone;
}

/** Makes a store of the chunks in one step, and reads it back. */
export function copyIn(url: string, space: string, chunks: string[], options: CopyOptions): Promise<void> {
  return withStorage(url, space, true, options, async storage => {
    if ((await storage.head()) > 0) throw notEmpty(space);
    await storage.compact(1, chunks);
    if (await hasSnapshot(chunks, storage)) return;
    throw new ClusterError(
      'STORE_EXISTS',
      `another process has begun the ${space} store, or an import of it ended less than 30 s ago`,
    );
  });
}
