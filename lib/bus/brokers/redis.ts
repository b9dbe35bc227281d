import type * as Redis from '@redis/client';
import { messageOf } from '../../errors.js';
import { requirePeer } from '../../optional.js';
import { redisOptions } from '../../redis_url.js';
import type { BrokerAddress } from '../address.js';
import { readPayloads } from '../parcel.js';
import type { Parcel } from '../parcel.js';
import { hasWildcard } from '../topic.js';
import type { Connection, Refusal, RefusedPatterns, Sink } from './connection.js';
import { Filters } from './filters.js';
import type { Filter } from './filters.js';

type Client = Redis.RedisClientType<{}, {}, {}, 3>;

/**
 * Publishes a batch for the price of one command in the driver. Takes a parcel's payloads, its spans as JSON and its
 * channels. Returns the index and reason of each refusal.
 */
const PUBLISH_ALL = `
local refused, spans, done = {}, cjson.decode(ARGV[2]), 0
for i = 1, #spans, 2 do
  local reply = redis.pcall('PUBLISH', ARGV[3 + spans[i]], string.sub(ARGV[1], done + 1, done + spans[i + 1]))
  done = done + spans[i + 1]
  if type(reply) == 'table' then refused[#refused + 1] = { (i - 1) / 2, reply.err } end
end
return refused`;
/** Past this mean size, the script's copies of a payload cost more than a command for each. */
const SCRIPT_BYTES = 1024;

/** A glob that matches at least what the pattern does. `#` takes two stars so that no two patterns share a glob. */
function globOf(pattern: string): string {
  // The rule below would give it the glob of `#`.
  if (pattern === '/#') return '[/]*';
  return pattern
    .replace(/[*?[\]\\]/g, '\\$&')
    .replaceAll('+', '*')
    .replace(/\/?#$/, '**');
}

/** Speaks RESP3, in which one connection can both subscribe and publish. */
export class RedisConnection implements Connection {
  readonly #driver = requirePeer<typeof Redis>('@redis/client', 'a bus on Redis');
  readonly #address: BrokerAddress;
  readonly #sink: Sink;
  readonly #prefix: string;
  readonly #closing = new AbortController();
  readonly #names = new WeakMap<Filter, { type: 'PATTERNS' | 'CHANNELS'; name: string }>();
  readonly #filters = new Filters({
    subscribe: filter => this.#subscribe(filter),
    unsubscribe: filter => {
      const { type, name } = this.#names.get(filter)!;
      return type === 'PATTERNS' ? this.#client.pUnsubscribe(name) : this.#client.unsubscribe(name);
    },
    // The driver updates this table as it parses. Its promises settle only after the rest of the chunk.
    isLive: filter => {
      const { type, name } = this.#names.get(filter)!;
      return this.#client.getPubSubListeners(type).has(name);
    },
  });
  #client!: Client;
  #mayRunScripts = false;

  constructor(address: BrokerAddress, sink: Sink) {
    this.#address = address;
    this.#sink = sink;
    this.#prefix = address.path && `${address.path}:`;
  }

  async open(): Promise<void> {
    const { username, anyUser } = this.#address;
    try {
      await this.#connect(username);
    } catch (error) {
      if (!anyUser || !username || !messageOf(error).startsWith('WRONGPASS')) throw error;
      await this.#connect(undefined);
    }
    this.#client.on('error', error => this.#sink.lost(error));
    this.#mayRunScripts = await this.#client.sendCommand(['EVAL', PUBLISH_ALL, '0', '', '[]']).then(
      () => true,
      error => !this.#reasonOf(error),
    );
  }

  async #connect(username: string | undefined): Promise<void> {
    const options = redisOptions({ ...this.#address, username });
    const socket = { ...options.socket, reconnectStrategy: false as const, signal: this.#closing.signal };
    this.#client = this.#driver.createClient({
      ...options,
      socket,
      RESP: 3,
      maintNotifications: 'disabled',
      commandOptions: { timeout: undefined },
    });
    await this.#client.on('error', () => {}).connect();
  }

  /** The reason in a refusal by the server. Any other failure is the connection's. */
  #reasonOf(error: unknown): string {
    if (error instanceof this.#driver.ErrorReply) return error.message;
    throw error;
  }

  async #subscribe(filter: Filter): Promise<string | undefined> {
    const isGlob = hasWildcard(filter.pattern);
    const name = this.#prefix + (isGlob ? globOf(filter.pattern) : filter.pattern);
    this.#names.set(filter, { type: isGlob ? 'PATTERNS' : 'CHANNELS', name });
    const listener = (payload: Buffer, channel: Buffer): void => {
      const topic = channel.toString('utf8', this.#prefix.length);
      if (this.#filters.owner(topic) === filter) this.#sink.message(topic, payload);
    };
    try {
      await (isGlob ? this.#client.pSubscribe(name, listener, true) : this.#client.subscribe(name, listener, true));
      return undefined;
    } catch (error) {
      return this.#reasonOf(error);
    }
  }

  async publish(parcel: Parcel): Promise<Refusal[]> {
    const [topics, spans, payloads] = parcel;
    const count = spans.length / 2;
    if (!this.#mayRunScripts || count === 1 || payloads.length > count * SCRIPT_BYTES) return this.#publishEach(parcel);
    const channels = topics.map(topic => this.#prefix + topic);
    const refused = await this.#client
      .sendCommand<[number, string][]>(['EVAL', PUBLISH_ALL, '0', payloads, JSON.stringify(spans), ...channels])
      .catch(error => Array.from({ length: count }, (_, index) => [index, this.#reasonOf(error)] as const));
    return refused.map(([index, reason]) => ({ index, code: 'BROKER_REFUSED', reason }));
  }

  async #publishEach(parcel: Parcel): Promise<Refusal[]> {
    const refusals: Refusal[] = [];
    const replies: Promise<unknown>[] = [];
    readPayloads(parcel, (topic, payload, index) => {
      const reply = this.#client.sendCommand(['PUBLISH', this.#prefix + topic, payload]);
      replies.push(
        reply.catch(error => refusals.push({ index, code: 'BROKER_REFUSED', reason: this.#reasonOf(error) })),
      );
    });
    await Promise.all(replies);
    return refusals;
  }

  update(added: string[], removed: string[]): Promise<RefusedPatterns> {
    return this.#filters.update(added, removed);
  }

  /** A user who may not PING still gets an answer. */
  sync(): Promise<unknown> {
    return this.#client.ping().catch(error => this.#reasonOf(error));
  }

  close(): void {
    if (this.#client?.isOpen) this.#client.destroy();
    this.#closing.abort();
  }
}
