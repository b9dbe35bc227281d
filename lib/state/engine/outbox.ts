import { ClusterError, codeOf } from '../../errors.js';
import { periodFor, Ticker } from '../../time.js';

interface Call {
  send(): Promise<unknown>;
  /** Whether it may be sent again although it may have run. */
  repeatable: boolean;
  size: number;
  deadline: number;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

const MAX_BACKLOG = 96 * 2 ** 20;
const CALL_OVERHEAD = 128;
/** The core's codes for a call that never reached a leader, and ours for one that a leader did not run. */
const NOT_RUN: unknown[] = ['NOT_ATTACHED', 'NO_LEADER'];

/** A peer's unanswered calls, kept in order across a change of leader. */
export class Outbox {
  /** Why there is no leader to send to, if known. */
  trouble: unknown;
  #calls = new Set<Call>();
  readonly #timeout: number;
  readonly #interrupted: () => void;
  #size = 0;
  #flowing = false;
  #isResuming = false;
  #inFlight = 0;
  #whenQuiet: (() => void)[] = [];
  /** Time as the ticker counts it, which leaves out this process's own pauses. */
  #now = 0;
  readonly #ticker = new Ticker(elapsed => this.#expire(elapsed));
  #closed: Error | undefined;

  /** `interrupted` is called when a call's failure shows that the peer must attach again. */
  constructor(timeout: number, interrupted: () => void) {
    this.#timeout = timeout;
    this.#interrupted = interrupted;
  }

  add<Result>(send: () => Promise<Result>, repeatable: boolean, size = 0): Promise<Result> {
    return new Promise((resolve, reject) => {
      if (this.#closed) throw this.#closed;
      size += CALL_OVERHEAD;
      if (this.#size + size > MAX_BACKLOG && !this.#isResuming) {
        throw new ClusterError('BACKLOG_FULL', `${MAX_BACKLOG} bytes of changes are unconfirmed: await some first`);
      }
      this.#ticker.period = periodFor(this.#timeout, 500);
      const deadline = this.#now + this.#ticker.period + this.#timeout;
      const call: Call = { send, repeatable, size, deadline, resolve, reject };
      this.#size += size;
      this.#calls.add(call);
      if (this.#flowing) this.#send(call);
    });
  }

  /** Stops sending. Resolves once nothing is in flight, so that what is sent next cannot overtake anything. */
  pause(): Promise<void> {
    this.#flowing = false;
    return this.idle();
  }

  idle(): Promise<void> {
    return this.#inFlight === 0 ? Promise.resolve() : new Promise(resolve => this.#whenQuiet.push(resolve));
  }

  /** Sends the calls that `first` adds, which a full backlog does not refuse, then all that were waiting. */
  resume(first: () => void): void {
    const waiting = this.#calls;
    this.#calls = new Set();
    this.#isResuming = true;
    if (!this.#closed) first();
    this.#isResuming = false;
    for (const call of waiting) this.#calls.add(call);
    this.#flowing = true;
    this.trouble = undefined;
    for (const call of this.#calls) this.#send(call);
  }

  rejectAll(error: unknown): void {
    for (const call of this.#calls) if (this.#remove(call)) call.reject(error);
  }

  /** Refuses further calls. */
  seal(error: Error): void {
    this.#closed = error;
  }

  close(error: Error): void {
    this.seal(error);
    this.rejectAll(error);
    this.#ticker.period = Infinity;
  }

  #send(call: Call): void {
    this.#inFlight++;
    call.send().then(
      result => {
        if (this.#remove(call)) call.resolve(result);
        this.#landed();
      },
      (error: unknown) => {
        const code = codeOf(error);
        const again = NOT_RUN.includes(code) || (code === 'LEADER_LOST' && call.repeatable);
        if (!again && this.#remove(call)) call.reject(code === 'RESPONSE_TIMEOUT' ? this.#unconfirmed(error) : error);
        if (again && this.#flowing) this.#interrupted();
        this.#landed();
      },
    );
  }

  #landed(): void {
    if (--this.#inFlight === 0 && this.#whenQuiet.length > 0) for (const wake of this.#whenQuiet.splice(0)) wake();
  }

  #remove(call: Call): boolean {
    if (!this.#calls.delete(call)) return false;
    this.#size -= call.size;
    return true;
  }

  #expire(elapsed: number): void {
    const now = (this.#now += elapsed);
    for (const call of this.#calls) {
      if (call.deadline <= now && this.#remove(call)) call.reject(this.#unconfirmed(this.trouble));
    }
    if (this.#calls.size === 0) this.#ticker.period = Infinity;
  }

  #unconfirmed(cause: unknown): ClusterError {
    const message = `the store did not answer in ${this.#timeout} ms; a change may or may not have been applied`;
    return new ClusterError('UNCONFIRMED', message, { cause });
  }
}
