import { ClusterError, codeOf, messageOf } from '../../errors.js';
import type { Letter } from './machine.js';
import { noSuchPeer } from './peers.js';

/** What it returns or throws answers a request. For a plain message, a failure is reported as an `error` event. */
export type Handler = (payload: unknown, from: string | undefined, expectsReply: boolean) => unknown;
/** Sends a letter that carries the ticket, and resolves to the id of the peer that it went to. */
export type Dispatch = (ticket: number) => Promise<string>;

type Reply = [ticket: number, result: unknown] | [ticket: number, code: string, message: string];

interface Question {
  to: string | undefined;
  timer: NodeJS.Timeout;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

const REPLY = '';

/** A peer's handlers of letters, and its requests that await a reply. */
export class Mailroom {
  readonly #handlers = new Map<string, Handler>();
  readonly #questions = new Map<number, Question>();
  readonly #post: (to: string, letter: Letter) => Promise<void>;
  readonly #report: (error: unknown) => void;
  #tickets = 0;

  constructor(post: (to: string, letter: Letter) => Promise<void>, report: (error: unknown) => void) {
    this.#post = post;
    this.#report = report;
  }

  handle(topic: string, handler: Handler): void {
    this.#handlers.set(topic, handler);
  }

  ask(timeout: number, dispatch: Dispatch): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const ticket = ++this.#tickets;
      const expire = (): void => this.#take(ticket)?.reject(new ClusterError('NO_REPLY', `no reply in ${timeout} ms`));
      const question: Question = { to: undefined, timer: setTimeout(expire, timeout), resolve, reject };
      this.#questions.set(ticket, question);
      dispatch(ticket).then(
        to => (question.to = to),
        (error: unknown) => this.#take(ticket)?.reject(error),
      );
    });
  }

  receive([topic, payload, from, ticket]: Letter): void {
    if (topic !== REPLY) return void this.#answer(topic, payload, from, ticket);
    const reply = payload as Reply;
    const question = this.#take(reply[0]);
    if (reply.length === 2) question?.resolve(reply[1]);
    else question?.reject(new ClusterError(reply[1], reply[2]));
  }

  peerLeft(id: string): void {
    for (const [ticket, { to }] of this.#questions) if (to === id) this.#take(ticket)?.reject(noSuchPeer(id));
  }

  close(error: Error): void {
    this.#handlers.clear();
    for (const ticket of this.#questions.keys()) this.#take(ticket)?.reject(error);
  }

  async #answer(topic: string, payload: unknown, from?: string, ticket?: number): Promise<void> {
    const isRequest = from !== undefined && ticket !== undefined;
    try {
      const handler = this.#handlers.get(topic);
      if (!handler && isRequest) throw new ClusterError('NO_HANDLER', `the peer does not answer "${topic}"`);
      const result = await handler?.(payload, from, isRequest);
      if (isRequest) await this.#post(from, [REPLY, [ticket, result] satisfies Reply]);
    } catch (error) {
      if (!isRequest) return this.#report(error);
      const code = codeOf(error);
      const reply: Reply = [ticket, typeof code === 'string' ? code : 'PEER_FAILED', messageOf(error)];
      // If this fails too, the asker has gone or meets its deadline.
      await this.#post(from, [REPLY, reply]).catch(() => {});
    }
  }

  #take(ticket: number): Question | undefined {
    const question = this.#questions.get(ticket);
    this.#questions.delete(ticket);
    clearTimeout(question?.timer);
    return question;
  }
}
