import { ClusterError } from '../errors.js';
import type { Messages, Refusal } from './brokers/connection.js';
import type { Offline } from './hub.js';
import { weightOf } from './payload.js';
import type { Subscriber } from './subscription.js';

/** Past this much of unsettled messages, `publish` is refused. */
const MAX_WEIGHT = 64 * 1024 * 1024;
/** A batch takes no more messages past this weight, or past this share of its time. */
const BATCH_WEIGHT = 512 * 1024;
const BATCH_AGE = 0.05;
/** Longer than the hub waits for its broker, so that the last try ends in a clear "not published". */
const LEAST_CALL_MS = 1000;

/** Each may take `ms` at most. */
export interface Requests {
  send(messages: Messages, ms: number): Promise<Offline | Refusal[]>;
  confirm(subscribers: Subscriber[], ms: number): Promise<Offline | undefined>;
}

/** Consecutive requests of one kind, which go as one call. */
interface Batch {
  kind: keyof Requests;
  messages: Messages;
  subscribers: Subscriber[];
  weight: number;
  deadline: number;
  /** Resolves to the errors of single messages, by their index. */
  done: Promise<Map<number, ClusterError>>;
  resolve(errors: Map<number, ClusterError>): void;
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
    const index = batch.messages.push(topic, text) - 2;
    return batch.done.then(errors => {
      if (errors.size > 0 && errors.has(index)) throw errors.get(index);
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
      batch = { kind, messages: [], subscribers: [], weight: 0, deadline, done, ...settle };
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
          batch.resolve(errorsOf(batch.messages, await this.#perform(batch)));
        } catch (error) {
          batch.reject(error);
        }
        this.#weight -= batch.weight;
        batch.messages = [];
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
        ? this.#requests.send(messages, ms)
        : this.#requests.confirm(subscribers, ms));
      this.#obstacle = outcome && 'offline' in outcome ? outcome.offline : undefined;
      if (this.#obstacle === undefined) return (outcome as Refusal[] | undefined) ?? [];
      this.#isAbandoned = this.#isClosing;
    }
    const reason = this.#obstacle ?? 'earlier messages were still on their way';
    throw new ClusterError('BROKER_UNAVAILABLE', `${failed} in ${this.#timeout} ms: ${reason}`);
  }
}

function errorsOf(messages: Messages, refusals: Refusal[]): Map<number, ClusterError> {
  return new Map(
    refusals.map(({ index, code, reason }) => [
      index,
      new ClusterError(code, `cannot publish to ${JSON.stringify(messages[index])}: ${reason}`),
    ]),
  );
}
