import { ClusterError, codeOf } from '../../errors.js';
import type { Feed } from '../../state/engine/feeds.js';
import { closed, type Session } from '../../state/engine/session.js';
import { badArgument, checkFields, checkName, checkNonce, checkWhole, jsonText, MAX_DELAY } from '../checks.js';
import type { Inbox } from '../inbox.js';
import type { Profile } from '../member.js';
import { packQuery } from '../query/pack.js';
import type { Query } from '../query/types.js';
import type { DeadLetter, OutgoingJob, QueueMessage, QueueStats, SubscribeOptions } from '../types.js';
import type { Command, DeadJob, Delivery, Question, Verdict } from './commands.js';
import type { JobBody } from './job.js';
import { DeliveredJob } from './message.js';

const JOB_FIELDS = ['queue', 'query', 'payload', 'nonce', 'attempts', 'backoff', 'maxDepth'];
const MAX_PAYLOAD_SIZE = 2 ** 20;
const ANYONE = packQuery({});

/** A peer's side of the queues. */
export class QueueClient {
  readonly #session: Session;
  readonly #namespace: string;
  /** The start of each of its jobs' bodies. */
  readonly #signature: string;
  readonly #inbox: Inbox<QueueMessage>;
  readonly #hasStorage: boolean;
  readonly #report: (error: unknown) => void;
  readonly #subscriptions = new Map<string, Command>();
  #feed: Feed | undefined;
  /** A new leader sends again all that this peer holds. Deliveries are numbered in order, so this tells the repeats. */
  #lastDelivery = 0;
  #isClosed = false;

  constructor(
    session: Session,
    { namespace, application, clientId }: Profile,
    inbox: Inbox<QueueMessage>,
    hasStorage: boolean,
    report: (error: unknown) => void,
  ) {
    this.#session = session;
    this.#namespace = namespace;
    this.#signature = JSON.stringify([application, clientId]).slice(0, -1);
    this.#inbox = inbox;
    this.#hasStorage = hasStorage;
    this.#report = report;
    session.restorers.push(() => [...this.#subscriptions.values()].map(command => ['queues', command]));
  }

  async add(job: OutgoingJob<unknown>): Promise<number | null> {
    const { attempts = 5, backoff = 1000, maxDepth = 1_000_000 } = checkFields('queue', job, JOB_FIELDS);
    const [query, key] = job.query === undefined ? ANYONE : packQuery(job.query);
    const payload = jsonText("a queued message's payload", job.payload, MAX_PAYLOAD_SIZE);
    const body = `${this.#signature},${JSON.stringify(checkNonce(job.nonce))},${payload}]`;
    const id = await this.#write([
      'add',
      this.#fullName(job.queue),
      checkWhole('maxDepth', maxDepth, 1, 10_000_000),
      [query, key, body, checkWhole('attempts', attempts, 1, 1_000_000), checkWhole('backoff', backoff, 0, 3_600_000)],
    ]);
    return (id as number | undefined) ?? null;
  }

  async subscribe(queue: string, options: SubscribeOptions): Promise<void> {
    const { prefetch = 1, ackDeadline = 30_000 } = checkFields('queueSubscribe', options, ['prefetch', 'ackDeadline']);
    const command: Command = [
      'subscribe',
      this.#fullName(queue),
      checkWhole('prefetch', prefetch, 1, 10_000),
      checkWhole('ackDeadline', ackDeadline, 1, MAX_DELAY),
    ];
    // The session outlasts `close` by a turn. Jobs taken in that turn would fail unseen when the peer leaves.
    if (this.#isClosed) throw closed();
    const { ready } = (this.#feed ??= this.#listen());
    await Promise.all([ready, this.#write(command).then(() => this.#subscriptions.set(queue, command))]);
  }

  async unsubscribe(queue: string): Promise<void> {
    await this.#write(['subscribe', this.#fullName(queue), 0, 0]).then(() => this.#subscriptions.delete(queue));
  }

  async stats(): Promise<QueueStats[]> {
    this.#needStorage();
    return (await this.#session.read('queues', ['stats', this.#namespace] satisfies Question)) as QueueStats[];
  }

  async purge(queue: string): Promise<number> {
    return (await this.#write(['purge', this.#fullName(queue)])) as number;
  }

  async deadLetters(queue: string, page: { offset?: number; limit?: number }): Promise<DeadLetter[]> {
    const { offset = 0, limit = 100 } = checkFields('deadLetters', page, ['offset', 'limit']);
    const question: Question = [
      'dead',
      this.#fullName(queue),
      checkWhole('offset', offset, 0, 10_000_000),
      checkWhole('limit', limit, 1, 10_000),
    ];
    const found = (await this.#session.read('queues', question)) as DeadJob[];
    return found.map(([id, text, key, body, attempts, reason]) => {
      const [application, clientId, nonce, payload] = JSON.parse(body) as JobBody;
      const query: Query = { ...(JSON.parse(text) as Query), ...(key === null ? {} : { key }) };
      return {
        queue,
        id,
        payload,
        from: { application, clientId },
        nonce: nonce ?? undefined,
        query,
        attempts,
        reason,
      };
    });
  }

  async resolveDead(verb: 'retry' | 'discard', queue: string, ids: readonly number[] | undefined): Promise<number> {
    const list = Array.isArray(ids) ? Array.from<number>(ids) : null;
    if (ids !== undefined && !list?.every(Number.isSafeInteger)) throw badArgument('ids must be a list of message ids');
    return (await this.#write([verb, this.#fullName(queue), list])) as number;
  }

  close(): void {
    this.#isClosed = true;
    this.#inbox.clear();
    this.#subscriptions.clear();
    // If this is never stored, the peer's leaving gives the jobs back.
    if (this.#feed) this.#write(['quit']).catch(() => {});
  }

  /** It never rejects, so that it needs no `await`: a verdict that is lost only means another delivery. */
  readonly #judge = (verdict: Verdict): Promise<boolean> =>
    this.#write(verdict).then(
      result => result !== false,
      (error: unknown) => {
        if (codeOf(error) !== 'CLOSED') this.#report(error);
        return false;
      },
    );

  #listen(): Feed {
    const feed = this.#session.watch<string[], Delivery>('queues', null, {
      snapshot: held => held.forEach(text => this.#receive(JSON.parse(text) as Delivery, text.length)),
      event: (delivery, size) => this.#receive(delivery, size),
    });
    // A subscription may have been stored all the same, and its jobs must still arrive.
    feed.ready.catch((error: unknown) => {
      this.#feed = codeOf(error) === 'UNCONFIRMED' && !this.#isClosed ? this.#listen() : undefined;
    });
    return feed;
  }

  #receive(delivery: Delivery, size: number): void {
    if (delivery[0] <= this.#lastDelivery || this.#isClosed) return;
    this.#lastDelivery = delivery[0];
    this.#inbox.put(new DeliveredJob(delivery, this.#judge), size);
  }

  #write(command: Command): Promise<unknown> {
    return this.#session.write('queues', command);
  }

  #fullName(queue: string): string {
    this.#needStorage();
    return `${this.#namespace}/${checkName("a queue's name", queue)}`;
  }

  #needStorage(): void {
    if (this.#hasStorage) return;
    throw new ClusterError('NO_STORAGE', 'this mesh stores nothing, so it has no queues: join file:<folder> instead');
  }
}
