import { ClusterError, codeOf, messageOf } from '../../errors.js';
import { addTo, Batcher } from './batcher.js';
import type { Letter } from './machine.js';
import { noSuchPeer } from './peers.js';

/** What it returns or throws answers a request. For a plain message, a failure is reported as an `error` event. */
export type Handler = (payload: unknown, from: string | undefined, expectsReply: boolean) => unknown;

type Reply = [ticket: number, result: unknown] | [ticket: number, code: string, message: string];

export interface Settler {
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

interface Question {
  settler: Settler | undefined;
  to: string | undefined;
  timeout: number;
  deadline: number;
}

const REPLY = '';
/** The least time between two searches for requests that are overdue. */
const RESOLUTION = 5;

function refusal(ticket: number, error: unknown): Reply {
  const code = codeOf(error);
  return [ticket, typeof code === 'string' ? code : 'PEER_FAILED', messageOf(error)];
}

/** A peer's handlers of letters, and its requests that await a reply. */
export class Mailroom {
  readonly #handlers = new Map<string, Handler>();
  readonly #questions = new Map<number, Question>();
  readonly #replies = new Batcher<[to: string, Reply]>(replies => this.#sendReplies(replies));
  readonly #post: (to: string, letter: Letter) => Promise<void>;
  readonly #report: (error: unknown) => void;
  #tickets = 0;
  /** One timer serves every deadline. */
  #timer: NodeJS.Timeout | undefined;
  #timerDue = Infinity;

  constructor(post: (to: string, letter: Letter) => Promise<void>, report: (error: unknown) => void) {
    this.#post = post;
    this.#report = report;
  }

  handle(topic: string, handler: Handler): void {
    this.#handlers.set(topic, handler);
  }

  /** Starts a request, and returns the ticket that its reply must carry. */
  expect(settler: Settler, timeout: number): number {
    const deadline = performance.now() + timeout;
    this.#questions.set(++this.#tickets, { settler, to: undefined, timeout, deadline });
    if (deadline < this.#timerDue) this.#wakeAt(deadline);
    return this.#tickets;
  }

  /** From now on, the request fails if that peer leaves. */
  sentTo(ticket: number, peer: string): void {
    const question = this.#questions.get(ticket);
    if (question) question.to = peer;
  }

  fail(ticket: number, error: unknown): void {
    this.#take(ticket)?.reject(error);
  }

  /** Answers another peer's request. Without `size` the result goes at once; with it, leave the result unchanged. */
  reply(to: string, ticket: number, result: unknown, size = Infinity): void {
    this.#replies.add([to, [ticket, result]], size);
  }

  refuse(to: string, ticket: number, error: unknown): void {
    this.#replies.add([to, refusal(ticket, error)], 0);
  }

  receive([topic, payload, from, ticket]: Letter): void {
    if (topic !== REPLY) return void this.#answer(topic, payload, from, ticket);
    for (const reply of payload as Reply[]) {
      if (reply.length === 2) this.#take(reply[0])?.resolve(reply[1]);
      else this.fail(reply[0], new ClusterError(reply[1], reply[2]));
    }
  }

  /** It waits a turn, because word of where a request went may have come in the same packet. */
  peerLeft(id: string): void {
    if (this.#questions.size === 0) return;
    setImmediate(() => this.#questions.forEach(({ to }, ticket) => to === id && this.fail(ticket, noSuchPeer(id))));
  }

  close(error: Error): void {
    this.#handlers.clear();
    for (const ticket of this.#questions.keys()) this.fail(ticket, error);
    clearTimeout(this.#timer);
  }

  async #answer(topic: string, payload: unknown, from?: string, ticket?: number): Promise<void> {
    const isRequest = from !== undefined && ticket !== undefined;
    try {
      const handler = this.#handlers.get(topic);
      if (!handler && isRequest) throw new ClusterError('NO_HANDLER', `the peer does not answer "${topic}"`);
      const result = await handler?.(payload, from, isRequest);
      if (isRequest) this.reply(from, ticket, result);
    } catch (error) {
      if (isRequest) this.refuse(from, ticket, error);
      else this.#report(error);
    }
  }

  #sendReplies(all: [string, Reply][]): void {
    const byAsker = new Map<string, Reply[]>();
    for (const [to, reply] of all) addTo(byAsker, to, reply);
    for (const [to, replies] of byAsker) {
      this.#post(to, [REPLY, replies])
        .catch((error: unknown) => this.#post(to, [REPLY, replies.map(([ticket]) => refusal(ticket, error))]))
        // The asker has gone, or meets its deadline.
        .catch(() => {});
    }
  }

  #wakeAt(time: number): void {
    clearTimeout(this.#timer);
    this.#timerDue = time;
    this.#timer = setTimeout(() => this.#expire(), Math.max(time - performance.now(), RESOLUTION)).unref();
  }

  #expire(): void {
    const now = performance.now();
    let next = (this.#timerDue = Infinity);
    for (const [ticket, { deadline, timeout }] of this.#questions) {
      if (deadline <= now) this.fail(ticket, new ClusterError('NO_REPLY', `no reply in ${timeout} ms`));
      else next = Math.min(next, deadline);
    }
    if (next < Infinity) this.#wakeAt(next);
  }

  #take(ticket: number): Settler | undefined {
    const question = this.#questions.get(ticket);
    if (!question) return undefined;
    const { settler } = question;
    // The map's outgrown tables keep the question until a full collection, but need not keep what it refers to.
    question.settler = undefined;
    this.#questions.delete(ticket);
    return settler;
  }
}
