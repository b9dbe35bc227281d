import { canonical } from '../protocol/canonical.js';
import type { Method } from '../protocol/link.js';
import { Job } from './job.js';

/** The one real run behind equal concurrent calls. It is aborted only when all its callers have given up. */
class SharedJob extends Job {
  readonly #callers = new Set<Job>();
  readonly #onEnd: () => void;
  readonly #copyFor: CopyFor;

  constructor(onEnd: () => void, copyFor: CopyFor) {
    super();
    this.#onEnd = this.onAbort = onEnd;
    this.#copyFor = copyFor;
  }

  add(caller: Job): void {
    this.#callers.add(caller);
    caller.onAbort = () => {
      this.#callers.delete(caller);
      if (this.#callers.size === 0) this.abort();
    };
  }

  protected succeeded(value: unknown): void {
    this.#onEnd();
    let isFirst = true;
    for (const caller of this.#callers) {
      caller.resolve(isFirst ? value : this.#copyFor(caller, value));
      isFirst = false;
    }
  }

  protected failed(error: unknown): void {
    this.#onEnd();
    for (const caller of this.#callers) caller.reject(error);
  }
}

/** A result that this caller may change without the others noticing. */
type CopyFor = (caller: Job, value: unknown) => unknown;

/** Undefined when the arguments hold something whose equality cannot be seen. */
function keyOfCall(method: Method, args: unknown[]): string | undefined {
  let comparable = true;
  const key = canonical(args, () => void (comparable = false));
  return comparable ? method.index + key : undefined;
}

export class Coalescer {
  readonly #running = new Map<string, SharedJob>();
  readonly #copyFor: CopyFor;

  constructor(copyFor: CopyFor) {
    this.#copyFor = copyFor;
  }

  /** Returns the job to run for this call, or undefined if an equal one is running and will answer it. */
  share(caller: Job, method: Method, args: unknown[]): Job | undefined {
    const key = keyOfCall(method, args);
    if (key === undefined) return caller;
    const running = this.#running.get(key);
    running?.add(caller);
    if (running) return undefined;
    const shared = new SharedJob(() => this.#running.delete(key), this.#copyFor);
    this.#running.set(key, shared);
    shared.add(caller);
    return shared;
  }
}
