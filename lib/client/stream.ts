import type { Method } from '../protocol/link.js';
import { Kind } from '../protocol/messages.js';
import { Call, type CallOptions, type StreamSink } from './call.js';
import { aborted, timedOut } from './call_errors.js';
import type { Calls } from './calls.js';

type Step = IteratorResult<unknown, unknown>;

interface Read {
  resolve(step: Step): void;
  reject(error: unknown): void;
}

/** A real method's async iterable, as its caller sees it. Like a generator, it starts at the first read. */
export class Stream implements AsyncGenerator<unknown, unknown>, StreamSink {
  hasItems = false;
  readonly #calls: Calls;
  readonly #call: Call;
  #state: 'new' | 'open' | 'ended' = 'new';
  /** How it ended, until a read has been told. */
  #outcome: ((read: Read) => void) | undefined;
  readonly #reads: Read[] = [];
  /** Items that arrived early, each followed by its cost; read from `#head` on. */
  #buffer: unknown[] = [];
  #head = 0;
  /** The cost of items that were read and not yet reported. */
  #used = 0;
  /** By `performance.now()`, or 0 if it has none. */
  #deadline = 0;

  constructor(calls: Calls, method: Method, args: unknown[], options: CallOptions | undefined) {
    this.#calls = calls;
    const finish = (value: unknown): void => this.#end(read => read.resolve({ done: true, value }));
    const fail = (error: unknown): void => this.#end(read => read.reject(error));
    this.#call = new Call(Kind.Stream, method, args, options, finish, fail);
    this.#call.stream = this;
  }

  get reads(): number {
    return this.#reads.length;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<Step> {
    if (this.#head < this.#buffer.length) this.#checkLimits();
    if (this.#head < this.#buffer.length) {
      const value = this.#buffer[this.#head++];
      this.#use(this.#buffer[this.#head++] as number, 0);
      if (this.#head * 2 >= this.#buffer.length) {
        this.#buffer = this.#buffer.slice(this.#head);
        this.#head = 0;
      }
      return Promise.resolve({ done: false, value });
    }
    return new Promise((resolve, reject) => {
      this.#reads.push({ resolve, reject });
      if (this.#state === 'open') this.#use(0, 1);
      else if (this.#state === 'ended') this.#answerReads();
      else {
        this.#state = 'open';
        this.#deadline = this.#call.timeout && performance.now() + this.#call.timeout;
        this.#calls.submit(this.#call);
      }
    });
  }

  /** Ends the generator on the leader. */
  return(value?: unknown): Promise<Step> {
    this.#calls.abandon(this.#call);
    this.#discard();
    this.#state = 'ended';
    this.#outcome = undefined;
    return Promise.resolve({ done: true, value });
  }

  /** Ends the generator as `return` does. The error stays in this process, so the generator cannot catch it. */
  async throw(error: unknown): Promise<Step> {
    await this.return();
    throw error;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.return();
  }

  item(value: unknown, cost: number): void {
    this.hasItems = true;
    const read = this.#reads.shift();
    if (!read) return void this.#buffer.push(value, cost);
    read.resolve({ done: false, value });
    if (cost > 0) this.#use(cost, 0);
  }

  /** Items that came early do not outlast the signal or the deadline, even if the leader has sent them all. */
  #checkLimits(): void {
    const call = this.#call;
    const isAborted = call.signal?.aborted;
    if (!isAborted && (this.#deadline === 0 || performance.now() < this.#deadline)) return;
    const error = isAborted ? aborted(call, this.#calls.site) : timedOut(call, call.timeout, this.#calls.site);
    this.#calls.abandon(call, error);
    this.#discard();
    call.reject(error);
  }

  #use(cost: number, reads: number): void {
    this.#used += cost;
    if (this.#calls.pull(this.#call, this.#used, reads)) this.#used = 0;
  }

  #discard(): void {
    this.#buffer = [];
    this.#head = 0;
  }

  #end(outcome: (read: Read) => void): void {
    this.#state = 'ended';
    this.#outcome = outcome;
    this.#answerReads();
  }

  #answerReads(): void {
    for (const read of this.#reads.splice(0)) {
      if (this.#outcome) this.#outcome(read);
      else read.resolve({ done: true, value: undefined });
      this.#outcome = undefined;
    }
  }
}
