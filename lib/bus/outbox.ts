import { ClusterError } from '../errors.js';
import type { Refusal } from './brokers/connection.js';
import type { Offline } from './hub.js';
import { ParcelWriter } from './parcel.js';
import type { Parcel } from './parcel.js';
import { weightOf } from './payload.js';
import type { Subscriber } from './subscription.js';

/** Past this much of unsettled messages, `publish` is refused. */
const MAX_WEIGHT = 64 * 1024 * 1024;
/** A batch takes no more messages past this weight, or past this share of its time. */
const BATCH_WEIGHT = 256 * 1024;
const BATCH_AGE = 0.05;
/** Longer than the hub waits for its broker, so that the last try ends in a clear "not published". */
const LEAST_CALL_MS = 1000;

/** Each may take `ms` at most. */
export interface Requests {
  send(parcel: Parcel, ms: number): Promise<Offline | Refusal[]>;
  confirm(subscribers: Subscriber[], ms: number): Promise<Offline | undefined>;
}

/** Consecutive requests of one kind, which go as one call. */
interface Batch {
  kind: keyof Requests;
  messages: ParcelWriter<string>;
  subscribers: Subscriber[];
  weight: number;
  deadline: number;
  /** Resolves to the refusals of single messages, if any, by their index. */
  done: Promise<Map<number, Refusal> | undefined>;
  resolve(refusals: Map<number, Refusal> | undefined): void;
  reject(error: unknown): void;
}

/**
 * One member's publications and subscriptions, in the order made. One batch is in flight at a time while the next
 * fills, so a batch that found the broker away can go again without overtaking or being overtaken.
 */
export class Outbox {
  readonly #requests: Requests;
  readonly #timeout: number;
  #waiting: Batch[] = [];
  #weight = 0;
  #running: Promise<void> | undefined;
  /** Why the last call did nothing. */
  #obstacle: string | undefined;
  #isClosing = false;
  #isAbandoned = false;

  constructor(requests: Requests, timeout: number) {
    this.#requests = requests;
    this.#timeout = timeout;
  }

  publish(topic: string, text: string): Promise<void> {
    const weight = weightOf(topic, text);
    if (this.#weight + weight > MAX_WEIGHT) {
      const message = `cannot publish: ${MAX_WEIGHT / 2 ** 20} MiB of messages are waiting; await some of them first`;
      throw new ClusterError('BACKLOG_FULL', message);
    }
    const batch = this.#batchFor('send', weight);
    const index = batch.messages.add(topic, text);
    return batch.done.then(refusals => {
      const refusal = refusals?.get(index);
      if (refusal)
        throw new ClusterError(refusal.code, `cannot publish to ${JSON.stringify(topic)}: ${refusal.reason}`);
    });
  }

  confirm(subscriber: Subscriber): Promise<unknown> {
    const batch = this.#batchFor('confirm', subscriber.pattern.length);
    batch.subscribers.push(subscriber);
    return batch.done;
  }

  /** Sends what is waiting, but no longer waits for a broker that is away. */
  async close(): Promise<void> {
    this.#isClosing = true;
    await this.#running;
  }

  #batchFor(kind: Batch['kind'], weight: number): Batch {
    const deadline = performance.now() + this.#timeout;
    let batch = this.#waiting.at(-1);
    if (batch?.kind !== kind || batch.weight > BATCH_WEIGHT || deadline - batch.deadline > this.#timeout * BATCH_AGE) {
      let settle!: Pick<Batch, 'resolve' | 'reject'>;
      const done: Batch['done'] = new Promise((resolve, reject) => (settle = { resolve, reject }));
      batch = { kind, messages: new ParcelWriter(), subscribers: [], weight: 0, deadline, done, ...settle };
      this.#waiting.push(batch);
      this.#running ??= Promise.resolve().then(() => this.#run());
    }
    batch.weight += weight;
    this.#weight += weight;
    return batch;
  }

  async #run(): Promise<void> {
    while (this.#waiting.length > 0) {
      const batches = this.#waiting;
      // The last batch stays open for more messages until its turn.
      this.#waiting = batches.length > 1 ? [batches.pop()!] : [];
      for (const batch of batches) {
        try {
          const refusals = await this.#perform(batch);
          batch.resolve(refusals.length > 0 ? new Map(refusals.map(each => [each.index, each])) : undefined);
        } catch (error) {
          batch.reject(error);
        }
        this.#weight -= batch.weight;
        batch.messages = new ParcelWriter();
      }
    }
    this.#running = undefined;
  }

  async #perform({ kind, messages, subscribers, deadline }: Batch): Promise<Refusal[]> {
    const failed = kind === 'send' ? 'the message was not published' : 'the subscription was not made';
    for (let left = deadline - performance.now(); left > 0; left = deadline - performance.now()) {
      if (this.#isAbandoned) throw new ClusterError('CLOSED', `${failed} before the bus closed: ${this.#obstacle}`);
      const ms = Math.max(Math.ceil(left), LEAST_CALL_MS);
      const outcome = await (kind === 'send'
        ? this.#requests.send(messages.finish(), ms)
        : this.#requests.confirm(subscribers, ms));
      this.#obstacle = outcome && 'offline' in outcome ? outcome.offline : undefined;
      if (this.#obstacle === undefined) return (outcome as Refusal[] | undefined) ?? [];
      this.#isAbandoned = this.#isClosing;
    }
    const reason = this.#obstacle ?? 'earlier messages were still on their way';
    throw new ClusterError('BROKER_UNAVAILABLE', `${failed} in ${this.#timeout} ms: ${reason}`);
  }
}
