import { EventEmitter } from 'node:events';
import { ClusterError, codeOf, messageOf } from '../../errors.js';
import cluster from '../../index.js';
import { within } from '../../time.js';
import { checkSize, frozenCopy, type Json } from '../json.js';
import { locate, type Location } from '../storage/locate.js';
import { checkOrigin, type Origin } from '../writers.js';
import type { News, Part } from './attachment.js';
import { connect, type EngineClient } from './connect.js';
import { newId } from './engine.js';
import { type Feed, type FeedListener, Feeds } from './feeds.js';
import type { Letter, Machines } from './machine.js';
import { type Handler, Mailroom } from './mailroom.js';
import { Outbox } from './outbox.js';
import type { Restoration } from './peers.js';
import { placeOfProcess } from './roster.js';
import { Writer } from './writer.js';

export interface ConnectionOptions {
  /** How long a call waits for its answer, across any failover, before it rejects with UNCONFIRMED. 30,000 ms. */
  timeout?: number;
  /** How long a new leader waits for a peer to come back before it reports that peer gone. 3,000 ms. */
  grace?: number;
  /** For the election. Every process that opens the URL must give the same `port`, `scope` and `secret`. */
  cluster?: Pick<cluster.ClusterOptions, 'port' | 'scope' | 'secret' | 'isLeader' | 'logger'>;
}

export interface SessionOptions extends ConnectionOptions {
  /** Names the log, and so the set of machines: 'state' or 'mesh'. */
  space: string;
  machines: Machines;
  name?: string;
  data?: Json;
}

export interface SessionEvents {
  /** Attached, for the first time or again. Letters may have been lost in between. */
  attached: [];
  stale: [stale: boolean];
  error: [error: unknown];
}

const CLOSE_TIMEOUT = 5000;
const ATTACH_RETRY_DELAY = 250;
const MAX_DELAY = 2 ** 31 - 1;

export function checkDelay(name: string, value: number): number {
  if (typeof value === 'number' && value > 0 && value <= MAX_DELAY) return value;
  throw new ClusterError('BAD_ARGUMENT', `${name} must be a number of milliseconds from 1 to ${MAX_DELAY}`);
}

/** One peer of an engine. It outlives leaders: whatever is unanswered goes to the next, in order. */
export class Session extends EventEmitter<SessionEvents> {
  readonly id = newId();
  readonly name: string;
  readonly timeout: number;
  /** Each gives the commands that put back what this peer owns, should it find that it was removed. */
  readonly restorers: (() => Restoration[])[] = [];
  /** For requests whose recipient a machine chooses. */
  readonly mailroom: Mailroom;
  readonly #client: EngineClient;
  readonly #outbox: Outbox;
  readonly #writer: Writer;
  readonly #feeds: Feeds;
  #data: Json;
  #phase: 'opening' | 'open' | 'closed' = 'opening';
  /** Counts the times that the link broke, so that an attempt to attach can tell that it is out of date. */
  #breaks = 0;
  #hasLeader = false;
  #witness: string | undefined;
  #reachable = false;
  #closing: Promise<void> | undefined;

  /** `prepare` runs before the peer joins, so its handlers miss no letter. */
  static async open(url: string, options: SessionOptions, prepare?: (session: Session) => void): Promise<Session> {
    const session = new Session(await locate(url, options.space), options);
    try {
      prepare?.(session);
      await Promise.all([session.#client.ready(), session.#outbox.add(async () => {}, true)]);
    } catch (error) {
      await session.#end();
      throw error;
    }
    session.#phase = 'open';
    return session;
  }

  private constructor({ election, open }: Location, options: SessionOptions) {
    super();
    const { space, machines, timeout = 30_000, grace = 3000 } = options;
    this.name = options.name ?? this.id;
    this.timeout = checkDelay('timeout', timeout);
    this.#data = frozenCopy(options.data ?? null, "a peer's data");
    const client = (this.#client = connect(
      { open, machines, grace: checkDelay('grace', grace), timeout, isSuccessor: () => this.#phase === 'open' },
      { name: space, maxWaitTime: timeout, ...election, ...options.cluster },
    ));
    const outbox = (this.#outbox = new Outbox(timeout, () => void this.#attach()));
    this.#writer = new Writer(this.id, (writer, seq, text) =>
      outbox.add(() => client.write(this.id, writer, seq, text), true, text.length),
    );
    this.#feeds = new Feeds({
      isStale: () => this.stale,
      watch: (timing, number, machine, topic) =>
        this.#fetch(() => client.watch(this.id, timing, number(), machine, topic)),
      unwatch: number => void client.unwatch(this.id, number).catch(() => {}),
      report: error => this.#report(error),
    });
    this.mailroom = new Mailroom(
      (to, letter) => this.#post(to, letter),
      error => this.#report(error),
    );
    client.on('cluster:leader', () => void this.#attach((this.#hasLeader = true)));
    client.on('cluster:lost', () => void this.#attach((this.#hasLeader = false)));
    client.on('cluster:gap', () => void this.#attach());
    client.on('error', error => this.#phase === 'open' && this.#report((outbox.trouble = error)));
    client.subscribe(this.id, news => this.#hear(news));
  }

  get isLeader(): boolean {
    return this.#client.isClusterClientLeader;
  }

  /** Whether there is no leader, or it cannot reach the storage. */
  get stale(): boolean {
    return !this.#reachable;
  }

  /** Stores a command, which must be plain JSON, and resolves to what the machine made of it. Exactly once. */
  write(machine: string, command: unknown, origin?: Origin): Promise<unknown> {
    return this.writeText(machine, JSON.stringify(command), origin);
  }

  /** The same, for a command that is JSON text already. */
  writeText(machine: string, command: string, origin?: Origin): Promise<unknown> {
    return this.#writer.write(machine, checkSize(command), origin && checkOrigin(origin));
  }

  /** Asks a machine for JSON. It sees this peer's earlier writes, and all that any peer has had confirmed. */
  async read(machine: string, request: unknown): Promise<unknown> {
    const text = await this.#fetch(() => this.#client.read(this.id, machine, request));
    return text ? JSON.parse(text) : undefined;
  }

  /**
   * Calls a machine in the leader and stores nothing. At most once: if the leader dies under it, it rejects with
   * LEADER_LOST. Unless `ordered`, it may overtake earlier writes. `request` is not copied, so leave it unchanged.
   */
  call(machine: string, request: unknown, { ordered = false, repeatable = false, size = 0 } = {}): Promise<unknown> {
    if (ordered) this.#writer.flush();
    return this.#outbox.add(
      () => this.#client.call(this.id, ordered ? 'ordered' : 'now', machine, request),
      repeatable,
      size,
    );
  }

  watch<Snapshot, Event>(machine: string, topic: Json, listener: FeedListener<Snapshot, Event>): Feed {
    return this.#feeds.open(machine, topic, listener);
  }

  /** Replaces this peer's `data` in the registry. */
  async setData(data: Json): Promise<void> {
    const copy = frozenCopy(data, "a peer's data");
    await this.write('peers', ['data', copy]);
    this.#data = copy;
  }

  handle(topic: string, handler: Handler): void {
    this.mailroom.handle(topic, handler);
  }

  send(to: string, topic: string, payload: unknown): Promise<void> {
    return this.#post(to, [topic, payload, this.id]);
  }

  request(to: string, topic: string, payload: unknown, timeout = this.timeout): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const ticket = this.mailroom.expect({ resolve, reject }, checkDelay('timeout', timeout));
      this.mailroom.sentTo(ticket, to);
      this.#post(to, [topic, payload, this.id, ticket]).catch((error: unknown) => this.mailroom.fail(ticket, error));
    });
  }

  status(): ReturnType<typeof cluster.status> {
    return cluster.status(this.#client as never);
  }

  /** Gives `finishing`, then the writes made so far, a few seconds to be confirmed. The rest reject with CLOSED. */
  close(finishing?: Promise<unknown>): Promise<void> {
    return (this.#closing ??= this.#leave(finishing));
  }

  async #leave(finishing: Promise<unknown> | undefined): Promise<void> {
    const isAnswering = !finishing || (await within(CLOSE_TIMEOUT, finishing));
    const leaving = this.write('peers', ['leave', this.id]).catch(() => {});
    this.#writer.flush();
    this.#outbox.seal(closed());
    if (isAnswering)
      await within(
        CLOSE_TIMEOUT,
        leaving.then(() => this.#outbox.idle()),
      );
    await this.#end();
  }

  async #end(): Promise<void> {
    this.#phase = 'closed';
    this.#reachable = false;
    this.#feeds.close();
    this.#outbox.close(closed());
    this.mailroom.close(closed());
    await this.#client.close();
  }

  #post(to: string, letter: Letter): Promise<void> {
    return this.#outbox.add(() => this.#client.post(this.id, to, letter), false);
  }

  #fetch(start: () => Promise<unknown>): Promise<string> {
    this.#writer.flush();
    return this.#outbox.add(async () => {
      let text = '';
      for (let part = (await start()) as Part; ; part = await this.#client.nextPart(this.id, part[1])) {
        text += part[0];
        if (part[1] === undefined) return text;
      }
    }, true);
  }

  /** Stops all traffic and, if there is a leader, starts it afresh. */
  async #attach(hasLeader = this.#hasLeader): Promise<void> {
    const attempt = ++this.#breaks;
    const isCurrent = (): boolean => attempt === this.#breaks && this.#phase !== 'closed';
    this.#feeds.suspend();
    this.#setReachable(false);
    await this.#outbox.pause();
    // The calls that have just been answered get a turn to update what is to be restored.
    await new Promise(resolve => setImmediate(resolve));
    if (!hasLeader || !isCurrent()) return;
    try {
      const self = { id: this.id, name: this.name, pid: process.pid, place: placeOfProcess(), data: this.#data };
      const restorations = this.restorers.flatMap(restorer => restorer());
      const attach = (commands: Restoration[]): Promise<boolean> =>
        this.#client.attach(self, commands, this.#phase === 'open', this.#witness);
      await attach(restorations).catch(async (cause: unknown) => {
        // They are needed only if this peer was removed, so their size must not keep it out.
        if (codeOf(cause) !== 'MESSAGE_TOO_LARGE' || !isCurrent()) throw cause;
        if (await attach([])) return;
        this.#report(new ClusterError('TOO_LARGE', 'this peer was removed, and owns too much to put back', { cause }));
      });
    } catch (error) {
      if (isCurrent()) this.#attachFailed(error, isCurrent);
      return;
    }
    if (!isCurrent()) return;
    this.#outbox.resume(() => this.#feeds.reopen());
    this.emit('attached');
  }

  #attachFailed(error: unknown, isCurrent: () => boolean): void {
    const code = codeOf(error);
    if (!['LEADER_LOST', 'NOT_ATTACHED', 'NO_LEADER', 'RESPONSE_TIMEOUT'].includes(code as string)) {
      this.#outbox.rejectAll(error);
      if (this.#phase === 'open' && code !== codeOf(this.#outbox.trouble)) this.#report(error);
    }
    this.#outbox.trouble = error;
    setTimeout(() => isCurrent() && void this.#attach(), ATTACH_RETRY_DELAY).unref();
  }

  #hear(news: News): void {
    switch (news[0]) {
      case 'feeds':
        return this.#feeds.receive(news[1], news[2]);
      case 'letter':
        return this.mailroom.receive(news[1]);
      case 'left':
        return this.mailroom.peerLeft(news[1]);
      case 'reachable':
        return this.#setReachable(news[1]);
      case 'witness':
        return void (this.#witness = news[1]);
      case 'again':
        return void (this.#closing ?? this.#attach());
      case 'error':
        return this.#report(news[1]);
    }
  }

  #setReachable(reachable: boolean): void {
    if (reachable === this.#reachable || this.#phase === 'closed') return;
    this.#reachable = reachable;
    process.nextTick(() => this.emit('stale', !reachable));
  }

  #report(error: unknown): void {
    if (this.#phase !== 'closed') process.nextTick(reportError, this, error);
  }
}

/** Trouble in the background loses nothing and fails the calls that it touches, so unheard it is only a warning. */
export function reportError(
  emitter: { listenerCount(event: 'error'): number; emit(event: 'error', error: unknown): unknown },
  error: unknown,
): void {
  if (emitter.listenerCount('error') > 0) emitter.emit('error', error);
  else process.emitWarning(messageOf(error), { code: String(codeOf(error)) });
}

export function closed(): ClusterError {
  return new ClusterError('CLOSED', 'it has been closed; a change that was still unconfirmed may have been applied');
}
