import { AsyncResource } from 'node:async_hooks';
import { ClusterError } from '../errors.js';
import { processState } from '../process_state.js';
import { Job } from './job.js';

/** Takes items from a real method's async iterable, as far as its consumer has given credit. */
export class Pump extends Job {
  readonly #caller: Job;
  /** Hands over one item, and returns what it cost. */
  readonly #deliver: (item: unknown) => number;
  #iterator: AsyncIterator<unknown> | undefined;
  /** A generator resumes in the async context of whoever calls `next()`, so that is always the call's own. */
  #context: AsyncResource | undefined;
  #credit: number;
  #pumping = false;

  constructor(caller: Job, credit: number, deliver: (item: unknown) => number) {
    super();
    this.#caller = caller;
    this.#credit = credit;
    this.#deliver = deliver;
    caller.onAbort = () => this.#finishEarly();
  }

  override get signal(): AbortSignal {
    return this.#caller.signal;
  }

  grant(credit: number): void {
    this.#credit += credit;
    const iterator = this.#iterator;
    if (!this.#pumping && iterator) void this.#context!.runInAsyncScope(() => this.#pump(iterator));
  }

  /** The method has returned what should be iterated. */
  protected succeeded(iterable: unknown): void {
    this.#context = new AsyncResource('cluster-baton:stream');
    try {
      this.#iterator = (iterable as AsyncIterable<unknown>)[Symbol.asyncIterator]();
    } catch (cause) {
      return this.failed(new ClusterError('NOT_A_STREAM', 'the real method returned no async iterable', { cause }));
    }
    if (this.#caller.done) this.#finishEarly();
    else this.grant(0);
  }

  protected failed(error: unknown): void {
    this.#caller.reject(error);
  }

  async #pump(iterator: AsyncIterator<unknown>): Promise<void> {
    const caller = this.#caller;
    this.#pumping = true;
    try {
      while (this.#credit > 0 && !caller.done) {
        const step = await this.#next(iterator);
        if (step.done) caller.resolve(step.value);
        else if (!caller.done) {
          const cost = this.#deliver(step.value);
          this.#credit -= cost;
        }
      }
    } catch (error) {
      caller.reject(error);
      this.#finishEarly();
    }
    this.#pumping = false;
  }

  /** A generator's body starts at its first `next()`, so that is where it can ask for its signal. */
  #next(iterator: AsyncIterator<unknown>): Promise<IteratorResult<unknown>> {
    const outer = processState.job;
    processState.job = this;
    try {
      return iterator.next();
    } finally {
      processState.job = outer;
    }
  }

  /** Nobody is left to hear of a failure in the generator's `finally`. */
  #finishEarly(): void {
    new Promise(resolve => resolve(this.#context?.runInAsyncScope(() => this.#iterator?.return?.()))).catch(() => {});
  }
}
