import { ClusterError } from '../errors.js';
import type { Answer, Request, Welcome } from './protocol.js';

interface Pending {
  /** The request as JSON, without its closing brace. */
  head: string;
  kind: 'numbered' | 'once' | 'harmless';
  /** No later than when it was first sent, by the server's clock. */
  sentAt?: number;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

const MAX_PENDING = 10_000;
/** The server's clock may run slower than ours, and an estimate must never be ahead of it. */
const CLOCK_RATE = 0.99;
const LOST = { code: 'UNCONFIRMED', error: 'the connection was lost; it may or may not have arrived' };

/** The requests that have no answer yet, kept in order from one connection to the next. */
export class Requests {
  readonly #pending = new Map<number, Pending>();
  #line: { welcome: Welcome; since: number; send(text: string): void } | undefined;
  #writer: string | undefined;
  #count = 0;
  #refusal: Error | undefined;
  #whenEmpty: (() => void) | undefined;

  /** `isUpkeep` is for the client's own requests about the views that it has, which the limit must not hold up. */
  add(request: Request, isUpkeep = false): Promise<unknown> {
    return new Promise((resolve, reject) => {
      if (this.#refusal) throw this.#refusal;
      if (this.#pending.size >= MAX_PENDING && !isUpkeep) {
        throw new ClusterError('BACKLOG_FULL', `${MAX_PENDING} requests have no answer yet: await some first`);
      }
      const kind = 'seq' in request ? 'numbered' : 'transient' in request ? 'once' : 'harmless';
      const pending: Pending = { head: JSON.stringify(request).slice(0, -1), kind, resolve, reject };
      this.#pending.set(++this.#count, pending);
      this.#send(this.#count, pending);
    });
  }

  /** Sends all that is waiting on a new connection, but for what might then happen twice. */
  resume(welcome: Welcome, send: (text: string) => void): void {
    const isSameWriter = welcome.writer === this.#writer;
    this.#writer = welcome.writer;
    this.#line = { welcome, since: performance.now(), send };
    for (const [id, pending] of this.#pending) {
      const isSafe = pending.kind === 'harmless' || (pending.kind === 'numbered' && isSameWriter);
      if (isSafe || pending.sentAt === undefined) this.#send(id, pending);
      else this.answer({ id, ...LOST });
    }
  }

  /** There will be no other connection, so nobody can tell what became of the changes that were sent. */
  giveUpSent(): void {
    for (const [id, { kind, sentAt }] of this.#pending) {
      if (kind !== 'harmless' && sentAt !== undefined) this.answer({ id, ...LOST });
    }
  }

  suspend(): void {
    this.#line = undefined;
  }

  answer(answer: Answer): void {
    const pending = this.#pending.get(answer.id!);
    this.#pending.delete(answer.id!);
    if ('error' in answer) pending?.reject(new ClusterError(answer.code, answer.error));
    else pending?.resolve(answer.value);
    if (this.#pending.size === 0) this.#whenEmpty?.();
  }

  /** Refuses further requests, and resolves once none is waiting. */
  seal(error: Error): Promise<void> {
    this.#refusal = error;
    return new Promise(resolve => (this.#pending.size === 0 ? resolve() : (this.#whenEmpty = resolve)));
  }

  rejectAll(error: Error): void {
    this.#refusal = error;
    for (const pending of this.#pending.values()) pending.reject(error);
    this.#pending.clear();
    this.#whenEmpty?.();
  }

  #send(id: number, pending: Pending): void {
    const line = this.#line;
    if (!line) return;
    const { time, frameSize } = line.welcome;
    const text = `${pending.head}${pending.sentAt === undefined ? '' : `,"at":${pending.sentAt}`},"id":${id}}`;
    if (text.length * 3 > frameSize && new Blob([text]).size > frameSize) {
      const code = pending.sentAt === undefined ? 'TOO_LARGE' : 'UNCONFIRMED';
      return this.answer({ id, code, error: `a frame has at most ${frameSize} bytes` });
    }
    pending.sentAt ??= Math.floor(time + (performance.now() - line.since) * CLOCK_RATE);
    line.send(text);
  }
}
