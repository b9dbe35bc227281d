import { once } from 'node:events';
import { codeOf } from '../errors.js';
import type { RedisEndpoint } from '../redis_url.js';
import { backoff, countdown, pause } from '../time.js';
import { Connection, type Node, unreachable } from './connection.js';

export interface DialerUser<Line> {
  /** Opens the connections that make up a line, and checks the server. They fail and are replaced together. */
  greet(dial: (patience: number) => Promise<Connection>): Promise<Line>;
  /** A line has broken, or an attempt to make one has failed, perhaps only because a cluster named another node. */
  down(reason: Error, isRedirected: boolean): void;
}

const FIRST_RETRY = 25;
const LONGEST_RETRY = 500;

/** Keeps a line to a server open, until it is ended. */
export class Dialer<Line> {
  /** Undefined while the server is away. */
  line: Line | undefined;
  readonly #endpoint: RedisEndpoint;
  readonly #user: DialerUser<Line>;
  readonly #ending = new AbortController();
  readonly #waiting = new Set<() => void>();
  #life = new AbortController();
  #trouble: Error;

  constructor(endpoint: RedisEndpoint, user: DialerUser<Line>) {
    this.#endpoint = endpoint;
    this.#user = user;
    this.#trouble = unreachable(endpoint, new Error('no answer'));
    queueMicrotask(() => void this.#run());
  }

  get hasEnded(): boolean {
    return this.#ending.signal.aborted;
  }

  /** Runs `work` on the line, and again on the next if that one breaks under it. Waits `ms` for a line at most. */
  async use<Result>(work: (line: Line) => Promise<Result>, ms = Infinity): Promise<Result> {
    const deadline = performance.now() + ms;
    for (;;) {
      while (!this.line) {
        this.#ending.signal.throwIfAborted();
        const left = deadline - performance.now();
        if (left <= 0 || !(await this.#wait(left))) throw this.#trouble;
      }
      try {
        return await work(this.line);
      } catch (error) {
        if (codeOf(error) !== 'REDIS_UNREACHABLE' || performance.now() > deadline) throw error;
      }
    }
  }

  /** Breaks the line, so that another is made. */
  drop(reason: Error): void {
    this.#life.abort(reason);
  }

  /** Closes the line. All work, present and future, rejects with `reason`. */
  end(reason: Error): void {
    this.#ending.abort(reason);
    this.#life.abort(reason);
    this.#wake();
  }

  async #run(): Promise<void> {
    const { signal: ended } = this.#ending;
    let node: Node | undefined;
    for (let failures = 0; !ended.aborted; failures++) {
      const life = (this.#life = new AbortController());
      const broken = once(life.signal, 'abort');
      life.signal.addEventListener('abort', () => (this.line = undefined));
      const connections: Connection[] = [];
      try {
        const line = await this.#user.greet(patience => {
          connections.push(new Connection({ ...this.#endpoint, ...node }, life, patience));
          return connections.at(-1)!.open();
        });
        life.signal.throwIfAborted();
        this.line = line;
        failures = 0;
        this.#wake();
      } catch (error) {
        life.abort(error);
      }
      await broken;
      if (ended.aborted) return;
      // A node that a cluster named may be gone for good, so a failure there leads back to the one in the URL.
      node = connections.find(({ movedTo }) => movedTo)?.movedTo;
      this.#user.down((this.#trouble = life.signal.reason as Error), node !== undefined);
      await pause(backoff(failures, FIRST_RETRY, LONGEST_RETRY), ended);
    }
  }

  /** Resolves to whether anything changed in time. */
  #wait(ms: number): Promise<boolean> {
    return new Promise(resolve => {
      const wake = (inTime = true): void => {
        cancel();
        this.#waiting.delete(wake);
        resolve(inTime);
      };
      const cancel = countdown(ms, () => wake(false));
      this.#waiting.add(wake);
    });
  }

  #wake(): void {
    for (const wake of this.#waiting) wake();
  }
}
