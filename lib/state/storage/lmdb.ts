import { existsSync } from 'node:fs';
import { open, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { constants } from 'node:os';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { crc32 } from 'node:zlib';
import type * as Lmdb from 'lmdb' with { 'resolution-mode': 'require' };
import { ClusterError, codeOf, messageOf } from '../../errors.js';
import { requirePeer } from '../../optional.js';
import { findDamage } from './lmdb_check.js';
import { checkFormat, FORMAT, type Snapshot, type Storage } from './storage.js';
import { Tail } from './tail.js';

/** A number is an entry of the log. The version of 'head' is the number of the last entry. */
type Key = number | 'format' | 'head' | 'snapshot' | `chunk ${number}`;
type Database = Lmdb.RootDatabase<Buffer, Key>;

const READ_SIZE = 2 ** 20;
/** Node names an error, and LMDB numbers it. LMDB reports a short write as EIO. */
const NO_ROOM: unknown[] = (['ENOSPC', 'EDQUOT', 'EFBIG', 'EIO'] as const).flatMap(name => [
  name,
  constants.errno[name],
]);
const LOCK_SIZE = 2 ** 14;
const NEW_FILE_SIZE = 2 ** 16;

/** LMDB has no checksums, so each value starts with one, which also covers its key. */
function seal(key: Key, text: string): Buffer {
  const value = Buffer.allocUnsafe(4 + Buffer.byteLength(text));
  value.write(text, 4);
  value.writeUInt32BE(crc32(value.subarray(4), crc32(String(key))));
  return value;
}

class LmdbStorage implements Storage {
  readonly #file: string;
  readonly #db: Database;
  readonly #tail = new Tail();
  #head = 0;
  /** The entries up to here were stored by earlier leaders. */
  #inherited = 0;
  #snapshot = { position: 0, chunks: 0 };

  constructor(file: string) {
    this.#file = file;
    // Without overlappingSync, a commit is reported only once it has been flushed to the disk.
    this.#db = requirePeer<typeof Lmdb>('lmdb', 'a file: store').open({
      path: file,
      noSubdir: true,
      encoding: 'binary',
      useVersions: true,
      overlappingSync: false,
      eventTurnBatching: false,
    });
  }

  async create(): Promise<void> {
    await this.#commit(
      this.#db.ifNoExists('format', () => {
        this.#put('format', String(FORMAT));
        this.#put('snapshot', JSON.stringify(this.#snapshot));
        this.#put('head', '0');
      }),
    );
  }

  open(): void {
    checkFormat(this.#file, Number(this.#get('format')));
    this.#snapshot = JSON.parse(this.#get('snapshot')) as { position: number; chunks: number };
    this.#head = this.#inherited = Number(this.#get('head'));
    const versions = (['head', 'snapshot'] as const).map(key => this.#db.getEntry(key)?.version);
    if (versions[0] !== this.#head || versions[1] !== this.#snapshot.position) {
      throw damaged(this.#file, 'a record has the wrong version');
    }
  }

  /** Turns away a leader that has not met the running one. LMDB's list of live readers shows if the last is gone. */
  async lead(): Promise<void> {
    const note = `${this.#file}-leader`;
    const last = Number(await readFile(note, 'utf8').catch(() => 0));
    const isLive = (): boolean => {
      this.#db.readerCheck();
      return last !== process.pid && new RegExp(`^ *${last} `, 'm').test(this.#db.readerList());
    };
    // One that has just been killed may free its port a moment before its files.
    for (let tries = 0; isLive(); await sleep(10)) if (++tries > 20) throw conflict(this.#file);
    // On a full disk there is no note, and a second leader is found out only when it has written.
    await writeFile(note, String(process.pid)).catch(() => {});
    this.#db.resetReadTxn();
  }

  async snapshot(): Promise<Snapshot> {
    return { position: this.#snapshot.position, chunks: this.#chunks() };
  }

  async head(): Promise<number> {
    return this.#head;
  }

  async read(after: number): Promise<string[]> {
    if (after >= this.#inherited) return this.#tail.take();
    const entries: string[] = [];
    for (let size = 0; size < READ_SIZE && after < this.#inherited; size += entries.at(-1)!.length) {
      entries.push(this.#get(++after));
    }
    return entries;
  }

  async append(entry: string): Promise<void> {
    const position = this.#head + 1;
    await this.#commit(
      this.#db.ifVersion('head', this.#head, () => {
        this.#put(position, entry);
        this.#put('head', String(position), position);
      }),
    );
    this.#head = position;
    this.#tail.push(entry);
  }

  async compact(position: number, chunks: string[]): Promise<void> {
    const old = this.#snapshot;
    const next = { position, chunks: chunks.length };
    const head = this.#head;
    await this.#commit(
      this.#db.ifVersion('snapshot', old.position, () => {
        for (let entry = old.position + 1; entry <= Math.min(position, head); entry++) void this.#db.remove(entry);
        for (let index = chunks.length; index < old.chunks; index++) void this.#db.remove(`chunk ${index}`);
        chunks.forEach((chunk, index) => this.#put(`chunk ${index}`, chunk));
        this.#put('snapshot', JSON.stringify(next), position);
        if (position > head) this.#put('head', String(position), position);
      }),
    );
    this.#snapshot = next;
    this.#head = Math.max(this.#head, position);
  }

  async close(): Promise<void> {
    this.#tail.close();
    await this.#db.close();
  }

  *#chunks(): Iterable<string> {
    for (let index = 0; index < this.#snapshot.chunks; index++) yield this.#get(`chunk ${index}`);
  }

  #get(key: Key): string {
    const value = this.#db.getBinary(key);
    if (value && value.length >= 4 && value.readUInt32BE() === crc32(value.subarray(4), crc32(String(key)))) {
      return value.toString('utf8', 4);
    }
    throw damaged(this.#file, `the record "${key}" ${value ? 'fails its checksum' : 'is missing'}`);
  }

  #put(key: Key, text: string, version = 0): void {
    void this.#db.put(key, seal(key, text), version);
  }

  async #commit(transaction: Promise<boolean>): Promise<void> {
    const done = await transaction.catch(async (error: { commitError?: Promise<never> }) => {
      const cause: unknown = (await error.commitError?.catch((reason: unknown) => reason)) ?? error;
      throw failed(this.#file, cause);
    });
    if (!done) throw conflict(this.#file);
  }
}

function conflict(file: string): ClusterError {
  const advice = 'all that open it must share a loopback interface and their cluster options';
  return new ClusterError('STORE_CONFLICT', `another leader has ${file} open: ${advice}`);
}

function damaged(file: string, detail: string): ClusterError {
  return new ClusterError('STORE_DAMAGED', `${file} is damaged: ${detail}. It is unchanged; restore it from a backup`);
}

function failed(file: string, cause: unknown): ClusterError {
  const [code, advice] = NO_ROOM.includes(codeOf(cause)) ? ['STORE_FULL', '; is the disk full?'] : ['STORE_FAILED', ''];
  return new ClusterError(code, `cannot use ${file}: ${messageOf(cause)}${advice}`, { cause });
}

/** LMDB would make its lock file with holes, and on a full disk touching one kills the process. This one has none. */
async function allocate(file: string, size: number): Promise<void> {
  try {
    await writeFile(file, Buffer.alloc(size), { flag: 'wx' });
  } catch (error) {
    if (codeOf(error) === 'EEXIST') return;
    await rm(file, { force: true });
    throw error;
  }
}

/** Made under another name, so that a file which exists is whole, and an empty one is known to be damaged. */
async function create(file: string): Promise<void> {
  const draft = `${file}.new`;
  await allocate(`${draft}-lock`, LOCK_SIZE);
  await allocate(draft, NEW_FILE_SIZE);
  await rm(draft);
  const storage = new LmdbStorage(draft);
  await storage.create().finally(() => storage.close());
  await rm(`${draft}-lock`);
  await rename(draft, file);
  if (process.platform === 'win32') return;
  const folder = await open(dirname(file));
  await folder.sync().finally(() => folder.close());
}

/** `beside` is for reading while a leader may be running. */
export async function openLmdb(file: string, { beside = false } = {}): Promise<Storage> {
  let storage: LmdbStorage | undefined;
  try {
    if (!existsSync(file)) await create(file);
    const damage = findDamage(file);
    if (damage) throw damaged(file, damage);
    await allocate(`${file}-lock`, LOCK_SIZE);
    storage = new LmdbStorage(file);
    if (!beside) await storage.lead();
    storage.open();
    return storage;
  } catch (error) {
    await storage?.close();
    throw error instanceof ClusterError ? error : failed(file, error);
  }
}
