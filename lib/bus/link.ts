import { ClusterError, codeOf } from '../errors.js';
import { withoutSecrets } from '../redis_url.js';
import { labelOf } from './address.js';
import type { Address } from './address.js';
import type { Connection, Refusal, Sink } from './brokers/connection.js';
import { LocalConnection } from './brokers/local.js';
import { MqttConnection } from './brokers/mqtt.js';
import { NatsConnection } from './brokers/nats.js';
import { PostgresConnection } from './brokers/postgres.js';
import { RedisConnection } from './brokers/redis.js';
import type { Parcel } from './parcel.js';
import { Waiters } from './waiters.js';

const BROKERS = { redis: RedisConnection, nats: NatsConnection, mqtt: MqttConnection, postgres: PostgresConnection };
const FIRST_RETRY_MS = 50;
const LAST_RETRY_MS = 2000;
/** Ping intervals without a sign of life that end a connection. Counting them discounts this process's own pauses. */
const SILENT_INTERVALS = 3;

export interface LinkEvents {
  message(topic: string, payload: Buffer): void;
  /** The link has dropped this pattern. */
  refused(pattern: string, reason: string): void;
  down(error: ClusterError): void;
  /** Up again with every pattern in place, and no message has been passed on since `down`. */
  restored(): void;
}

/** One connection, from dialling to its end. */
interface Attempt {
  connection: Connection;
  isUp: boolean;
  /** The patterns that the broker has been given, and those that may differ from what is wanted. */
  given: Set<string>;
  changed: Set<string>;
  /** The latest update of the patterns, and the one that has yet to start. */
  lastRound: Promise<unknown>;
  nextRound?: Promise<void>;
  /** Rejects each request in flight. */
  pending: Set<(error: Error) => void>;
  failure?: ClusterError;
  silence: number;
}

/** Keeps a connection to the broker, and the wanted patterns on it, for as long as it is open. */
export class Link {
  readonly #address: Address;
  readonly #events: LinkEvents;
  readonly #wanted = new Set<string>();
  readonly #waiters = new Waiters<ClusterError>();
  readonly #pinger: NodeJS.Timeout;
  #attempt: Attempt | undefined;
  #retry: NodeJS.Timeout | undefined;
  #retryMs = FIRST_RETRY_MS;
  #wasUp = false;
  /** Why the link is not up. */
  failure: ClusterError;

  constructor(address: Address, pingInterval: number, events: LinkEvents) {
    this.#address = address;
    this.#events = events;
    this.failure = this.#error('BROKER_UNAVAILABLE', 'cannot reach', new Error('it has not answered yet'));
    this.#pinger = setInterval(() => this.#ping(pingInterval), pingInterval).unref();
    this.#dial();
  }

  get isUp(): boolean {
    return this.#attempt?.isUp ?? false;
  }

  /** Resolves when the link is up, when an attempt fails (to its error), or after `ms`. */
  wait(ms: number): Promise<ClusterError | undefined> {
    return this.#waiters.wait(ms);
  }

  /** Cuts short the pause between two attempts. */
  dialNow(): void {
    if (this.#retry) this.#dial();
  }

  want(pattern: string, isWanted: boolean): void {
    if (isWanted) this.#wanted.add(pattern);
    else this.#wanted.delete(pattern);
    this.#attempt?.changed.add(pattern);
    if (this.isUp) this.settle().catch(() => {});
  }

  /** Only while up. Resolves once the broker has the wanted patterns and all that it had sent has been passed on. */
  settle(): Promise<void> {
    return this.#round(this.#attempt!);
  }

  /** Only while up. */
  publish(parcel: Parcel): Promise<Refusal[]> {
    return this.#request(this.#attempt!, connection => connection.publish(parcel));
  }

  close(): void {
    clearInterval(this.#pinger);
    const attempt = this.#attempt;
    this.#attempt = undefined;
    if (attempt) this.#end(attempt, new Error('its leader closed'));
    clearTimeout(this.#retry);
    this.#retry = undefined;
  }

  #error(code: string, verb: string, thrown: unknown): ClusterError {
    if (codeOf(thrown) === 'MISSING_DEPENDENCY') return thrown as ClusterError;
    const cause = 'host' in this.#address ? withoutSecrets(thrown, this.#address) : (thrown as Error);
    return new ClusterError(code, `${verb} ${labelOf(this.#address)}: ${cause.message}`, { cause });
  }

  #dial(): void {
    clearTimeout(this.#retry);
    this.#retry = undefined;
    const address = this.#address;
    const sink: Sink = {
      message: (topic, payload) => {
        attempt.silence = 0;
        if (attempt.isUp) this.#events.message(topic, payload);
      },
      lost: cause => this.#end(attempt, cause),
    };
    let connection: Connection;
    try {
      connection = 'host' in address ? new BROKERS[address.kind](address, sink) : new LocalConnection(sink);
    } catch (error) {
      return this.#dialLater(error);
    }
    const attempt: Attempt = {
      connection,
      isUp: false,
      given: new Set(),
      changed: new Set(this.#wanted),
      lastRound: Promise.resolve(),
      pending: new Set(),
      silence: 0,
    };
    this.#attempt = attempt;
    // A failure has been through #end by the time it arrives here.
    this.#bringUp(attempt).catch(() => {});
  }

  async #bringUp(attempt: Attempt): Promise<void> {
    await this.#request(attempt, connection => connection.open());
    await this.#round(attempt);
    if (attempt.failure) return;
    attempt.isUp = true;
    if (attempt.changed.size > 0) this.settle().catch(() => {});
    if (this.#wasUp) this.#events.restored();
    this.#wasUp = true;
    this.#retryMs = FIRST_RETRY_MS;
    this.#waiters.wake();
  }

  #dialLater(cause: unknown): void {
    this.failure = this.#error('BROKER_UNAVAILABLE', 'cannot reach', cause);
    // The jitter spreads out the hosts that lost the broker together.
    this.#retry = setTimeout(() => this.#dial(), this.#retryMs * (0.5 + Math.random() / 2));
    this.#retryMs = Math.min(2 * this.#retryMs, LAST_RETRY_MS);
    this.#waiters.wake(this.failure);
  }

  #end(attempt: Attempt, cause: unknown): void {
    if (attempt.failure) return;
    const failure = (attempt.failure = this.#error('BROKER_LOST', 'lost the connection to', cause));
    const wasUp = attempt.isUp;
    attempt.isUp = false;
    attempt.connection.close();
    for (const reject of attempt.pending) reject(failure);
    if (this.#attempt !== attempt) return;
    this.#attempt = undefined;
    this.#dialLater(cause);
    if (wasUp) this.#events.down(failure);
  }

  /** Runs `work`, which ends the attempt if it fails, and rejects as soon as the attempt ends. */
  #request<Result>(attempt: Attempt, work: (connection: Connection) => Promise<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      if (attempt.failure) return reject(attempt.failure);
      attempt.pending.add(reject);
      work(attempt.connection).then(
        result => {
          attempt.pending.delete(reject);
          attempt.silence = 0;
          resolve(result);
        },
        (cause: unknown) => this.#end(attempt, cause),
      );
    });
  }

  /** Everyone who asks before a round starts shares it. */
  #round(attempt: Attempt): Promise<void> {
    attempt.nextRound ??= attempt.lastRound.then(async () => {
      attempt.nextRound = undefined;
      const { given, changed } = attempt;
      const added = [...changed].filter(pattern => this.#wanted.has(pattern) && !given.has(pattern));
      const removed = [...changed].filter(pattern => !this.#wanted.has(pattern) && given.delete(pattern));
      changed.clear();
      for (const pattern of added) given.add(pattern);
      if (added.length + removed.length > 0) {
        for (const [pattern, reason] of await this.#request(attempt, each => each.update(added, removed))) {
          given.delete(pattern);
          this.#wanted.delete(pattern);
          this.#events.refused(pattern, reason);
        }
      }
      await this.#request(attempt, connection => connection.sync());
    });
    return (attempt.lastRound = attempt.nextRound);
  }

  #ping(interval: number): void {
    const attempt = this.#attempt;
    if (!attempt) return;
    if (++attempt.silence > SILENT_INTERVALS) {
      this.#end(attempt, new Error(`no answer in ${SILENT_INTERVALS * interval} ms`));
    } else if (attempt.isUp && attempt.pending.size === 0) {
      this.#request(attempt, connection => connection.sync()).catch(() => {});
    }
  }
}
