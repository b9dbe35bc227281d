import { ClusterError, codeOf, messageOf } from '../../errors.js';
import type { Address } from '../../redis/address.js';
import type { Connection } from '../../redis/connection.js';
import type { Script } from '../../redis/script.js';
import { type Line, RedisLink } from './redis_link.js';
import { APPEND, CHUNK, CLAIM, COMMIT, HEAD, UPLOAD } from './redis_scripts.js';
import type { Snapshot, Storage, StorageUser } from './storage.js';

type StreamReply = Record<string, [id: string, [mark: string, entry: string]][]> | null;
type ChunkReply = [position: number, count: number, chunk: string | null];

const BLOCK = 5000;
const READ_SIZE = 4 * 2 ** 20;
const MAX_READ_COUNT = 256;

/** The log is a stream that the leaders of all hosts append to and follow. */
class RedisStorage implements Storage {
  readonly link: RedisLink;
  readonly #user: StorageUser;
  #applied = 0;
  #readCount = 1;
  #appends = 0;
  #lastHead: Promise<unknown> = Promise.resolve();
  #nextHead: Promise<number> | undefined;

  constructor(link: RedisLink, user: StorageUser) {
    this.link = link;
    this.#user = user;
  }

  /** All the chunks are fetched first, because another host may replace them meanwhile. */
  snapshot(): Promise<Snapshot> {
    return this.link.dialer.use(async ({ reader }) => {
      const chunks: string[] = [];
      for (let started = 0; ;) {
        const [position, count, chunk] = await this.link.run<ChunkReply>(reader, CHUNK, String(chunks.length));
        if (chunks.length === 0) started = position;
        if (position !== started) chunks.length = 0;
        else if (chunk !== null) chunks.push(chunk);
        else if (count > 0) throw this.link.damaged(`chunk ${chunks.length} of its snapshot is missing`);
        if (count > 0) this.#user.progress?.(chunks.length, count);
        if (chunks.length === count) return { position: (this.#applied = position), chunks };
      }
    });
  }

  /** Callers share a request, but never one that was sent before they asked. */
  head(): Promise<number> {
    return (this.#nextHead ??= this.#lastHead.then(() => {
      this.#nextHead = undefined;
      const head = this.#askHead();
      this.#lastHead = head.catch(() => {});
      return head;
    }));
  }

  async read(after: number): Promise<string[] | 'trimmed'> {
    this.#applied = after;
    for (;;) {
      try {
        const entries = await this.link.dialer.use(({ reader }) => this.#readOnce(reader, after));
        if (entries) return entries;
      } catch (error) {
        if (codeOf(error) === 'CLOSED') return [];
        if (!this.link.dialer.hasEnded && this.link.dropIfRefused(error)) continue;
        this.link.end(error as Error);
        throw error;
      }
    }
  }

  async append(entry: string): Promise<void> {
    const mark = `${this.link.stamp}${this.#user.host.slice(0, 10)}${++this.#appends}`;
    let attempts = 0;
    // A peer's last letters must be out before the entry in which it leaves.
    await this.link.unsent;
    try {
      await this.link.dialer.use(({ commands }) => {
        attempts++;
        return this.link.run(commands, APPEND, mark, entry);
      }, this.#user.timeout);
    } catch (cause) {
      const isRefused = attempts === 1 && this.link.dialer.line;
      if (isRefused || this.link.dialer.hasEnded) throw cause;
      throw new ClusterError('UNCONFIRMED', `a change may or may not have been stored: ${messageOf(cause)}`, { cause });
    }
  }

  async compact(position: number, chunks: string[]): Promise<void> {
    const purpose = position > this.link.head ? 'import' : 'compaction';
    const step = async (script: Script, ...args: string[]): Promise<boolean> => {
      const work = ({ commands }: Line): Promise<[number]> => this.link.run(commands, script, this.#user.host, ...args);
      return (await this.link.dialer.use(work, this.#user.timeout))[0] === 1;
    };
    if (!(await step(CLAIM, String(position)))) return;
    let size = 0;
    for (const [index, chunk] of chunks.entries()) {
      if (!(await step(UPLOAD, String(index), chunk))) return;
      size += chunk.length;
      this.#user.progress?.(index + 1, chunks.length);
    }
    await step(COMMIT, String(position), String(size), purpose);
  }

  close(): Promise<void> {
    return this.link.close();
  }

  /** With the server away, reads are marked stale and wait for nothing. */
  async #askHead(): Promise<number> {
    const { dialer } = this.link;
    try {
      await dialer.use(({ commands }) => this.link.run(commands, HEAD), 0);
      return this.link.head;
    } catch (error) {
      if (dialer.line || dialer.hasEnded) throw error;
      this.link.down(error as Error);
      return this.#applied;
    }
  }

  /** Undefined if nothing came in time. */
  async #readOnce(reader: Connection, after: number): Promise<string[] | 'trimmed' | undefined> {
    const { link } = this;
    link.applied(after);
    const { log } = link.keys;
    const { head } = link;
    const wait = head > after ? [] : ['BLOCK', String(BLOCK)];
    const command = ['XREAD', 'COUNT', String(this.#readCount), ...wait, 'STREAMS', log, `${after}-0`];
    // If this fails, the reply may have been too large for the link.
    this.#readCount = 1;
    const found = (await reader.send<StreamReply>(command))?.[log] ?? [];
    const entries: string[] = [];
    let largest = 1;
    for (const [id, [mark, entry]] of found) {
      if (id !== `${after + entries.length + 1}-0` || !mark.startsWith(link.stamp)) break;
      link.received(after + entries.push(entry), mark);
      largest = Math.max(largest, entry.length);
    }
    this.#readCount = Math.min(MAX_READ_COUNT, Math.ceil(READ_SIZE / largest));
    if (entries.length > 0) return entries;
    if (found.length === 0 && head <= after) return undefined;
    const [snapshotPosition] = await link.run<ChunkReply>(reader, CHUNK, 'none');
    if (snapshotPosition > after) return 'trimmed';
    throw link.damaged(`entry ${after + 1} of its log is missing`);
  }
}

export async function openRedis(address: Address, space: string, user: StorageUser): Promise<Storage> {
  const link = new RedisLink(address, space, user);
  await link.open().catch(async (error: unknown) => {
    await link.close();
    throw error;
  });
  return new RedisStorage(link, user);
}
