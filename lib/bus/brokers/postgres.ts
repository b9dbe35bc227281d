import { Socket } from 'node:net';
import type * as Pg from 'pg';
import { requirePeer } from '../../optional.js';
import { tlsOptions } from '../../redis_url.js';
import type { BrokerAddress } from '../address.js';
import { readTexts } from '../parcel.js';
import type { Parcel } from '../parcel.js';
import { tooLarge } from '../payload.js';
import { hasWildcard } from '../topic.js';
import type { Connection, Refusal, RefusedPatterns, Sink } from './connection.js';

const MAX_PAYLOAD = 7999;
const MAX_CHANNEL = 63;
/** Carries every message with its topic. The number is the format's version, and no topic's channel has a slash. */
const SHARED = 'cluster-baton/1';
const END = 'end';
const NOTIFY = 'SELECT count(pg_notify(channel, payload)) FROM unnest($1::text[], $2::text[]) AS t(channel, payload)';

/** The last character boundary at or before `end`. */
function boundary(bytes: Buffer, end: number): number {
  while (end < bytes.length && (bytes[end]! & 0xc0) === 0x80) end--;
  return end;
}

/** ipc-pubsub's name for a topic, cut short as LISTEN would cut it. */
function channelOf(topic: string): string {
  const name = topic.replaceAll('/', '-');
  if (Buffer.byteLength(name) <= MAX_CHANNEL) return name;
  const bytes = Buffer.from(name);
  return bytes.toString('utf8', 0, boundary(bytes, MAX_CHANNEL));
}

/** Topics and texts as lines, which neither a topic nor JSON can break, in numbered parts that each fit a notification. */
function partsOf(lines: string[]): string[] {
  const bytes = Buffer.from(lines.join('\n'));
  const parts: string[] = [];
  for (let start = 0, end = 0; start < bytes.length; start = end) {
    const number = `${parts.length} `;
    end = boundary(bytes, start + MAX_PAYLOAD - number.length);
    parts.push(number + bytes.toString('utf8', start, end));
  }
  return parts;
}

/**
 * PostgreSQL has no wildcards, and ipc-pubsub's channel names confuse `a/b` with `a-b`. So one transaction sends a
 * batch on the shared channel, then each message on ipc-pubsub's channel, then an end mark. A transaction's
 * notifications arrive together, so those before the end mark are known to be second copies.
 */
export class PostgresConnection implements Connection {
  readonly #driver = requirePeer<typeof Pg>('pg', 'a bus on PostgreSQL');
  readonly #address: BrokerAddress;
  readonly #sink: Sink;
  readonly #socket = new Socket();
  /** The topics with an exact subscription, by the channel on which other programs send them. */
  readonly #topics = new Map<string, Set<string>>();
  #client!: Pg.Client;
  #lastQuery: Promise<unknown> = Promise.resolve();
  #patterns = 0;
  #incoming: { sender: number; parts: string[] } | undefined;

  constructor(address: BrokerAddress, sink: Sink) {
    this.#address = address;
    this.#sink = sink;
  }

  async open(): Promise<void> {
    const { host, port, username, password, path } = this.#address;
    this.#client = new this.#driver.Client({
      host,
      port,
      user: username,
      password,
      database: path,
      ssl: tlsOptions(this.#address) ?? false,
      application_name: 'cluster-baton',
      stream: () => this.#socket,
    });
    this.#client.on('error', error => this.#sink.lost(error)).on('notification', each => this.#receive(each));
    await this.#client.connect();
  }

  #receive({ processId, channel, payload = '' }: Pg.Notification): void {
    if (this.#incoming?.sender !== processId) this.#incoming = undefined;
    if (channel !== SHARED) {
      if (this.#incoming) return;
      for (const topic of this.#topics.get(channel) ?? []) this.#sink.message(topic, Buffer.from(payload));
    } else if (payload === END) {
      const lines = this.#incoming?.parts.join('').split('\n') ?? [];
      this.#incoming = undefined;
      for (let index = 1; index < lines.length; index += 2)
        this.#sink.message(lines[index - 1]!, Buffer.from(lines[index]!));
    } else {
      if (payload.startsWith('0 ')) this.#incoming = { sender: processId, parts: [] };
      this.#incoming?.parts.push(payload.slice(payload.indexOf(' ') + 1));
    }
  }

  /** One query at a time, as the driver asks. Resolves to the server's reason if it refuses this one alone. */
  #query(query: string | Pg.QueryConfig): Promise<string | undefined> {
    const result = this.#lastQuery.then(() => this.#client.query(query));
    this.#lastQuery = result.catch(() => {});
    return result.then(
      () => undefined,
      (error: unknown) => {
        if (error instanceof this.#driver.DatabaseError && error.severity === 'ERROR') return error.message;
        throw error;
      },
    );
  }

  async publish(parcel: Parcel): Promise<Refusal[]> {
    const topics: string[] = [];
    const texts: string[] = [];
    readTexts(parcel, (index, text) => {
      topics.push(parcel[0][index]!);
      texts.push(text);
    });
    const refusals: Refusal[] = [];
    // Equal notifications in one transaction collapse into one, so a repeat starts the next transaction.
    const runs: number[][] = [];
    const seen = new Set<string>();
    for (let index = 0; index < texts.length; index++) {
      const bytes = Buffer.byteLength(texts[index]!);
      if (bytes > MAX_PAYLOAD) {
        refusals.push({ index, code: 'MESSAGE_TOO_LARGE', reason: tooLarge(bytes, MAX_PAYLOAD, "PostgreSQL's limit") });
        continue;
      }
      const key = `${channelOf(topics[index]!)}\n${texts[index]!}`;
      if (seen.has(key)) seen.clear();
      if (seen.size === 0) runs.push([]);
      seen.add(key);
      runs.at(-1)!.push(index);
    }

    const send = async (run: number[]): Promise<void> => {
      const parts = partsOf(run.flatMap(index => [topics[index]!, texts[index]!]));
      const channels = [...parts.map(() => SHARED), ...run.map(index => channelOf(topics[index]!)), SHARED];
      const payloads = [...parts, ...run.map(index => texts[index]!), END];
      const reason = await this.#query({ text: NOTIFY, values: [channels, payloads] });
      if (reason !== undefined) for (const index of run) refusals.push({ index, code: 'BROKER_REFUSED', reason });
    };
    await Promise.all(runs.map(send));
    return refusals;
  }

  async update(added: string[], removed: string[]): Promise<RefusedPatterns> {
    const statements: string[] = [];
    const tell = (verb: string, channel: string): unknown =>
      statements.push(`${verb} ${this.#driver.escapeIdentifier(channel)}`);
    if (this.#patterns === 0) tell('LISTEN', SHARED);
    this.#patterns += added.length - removed.length;
    if (this.#patterns === 0) tell('UNLISTEN', SHARED);
    for (const topic of added.filter(pattern => !hasWildcard(pattern))) {
      const channel = channelOf(topic);
      if (!this.#topics.has(channel)) tell('LISTEN', channel);
      this.#topics.set(channel, (this.#topics.get(channel) ?? new Set<string>()).add(topic));
    }
    for (const topic of removed) {
      const channel = channelOf(topic);
      const topics = this.#topics.get(channel);
      if (!topics?.delete(topic) || topics.size > 0) continue;
      this.#topics.delete(channel);
      tell('UNLISTEN', channel);
    }
    // LISTEN needs no privilege, so a refusal (as from a standby) is about the whole connection.
    const reason = statements.length > 0 ? await this.#query(statements.join(';')) : undefined;
    if (reason !== undefined) throw new Error(reason);
    return new Map();
  }

  sync(): Promise<unknown> {
    return this.#query('SELECT');
  }

  /** `end` says goodbye, but would then wait for a server that may be hung. */
  close(): void {
    void this.#client?.end();
    setImmediate(() => this.#socket.destroy());
  }
}
