import { ClusterError } from '../errors.js';
import { processState } from '../process_state.js';

/** One run of a real method. It ends once: by its result, its failure, or its caller giving up. */
export abstract class Job {
  done = false;
  /** Called if the caller gives up. */
  onAbort: (() => void) | undefined;
  #controller: AbortController | undefined;
  #watcher: { resolve(value: unknown): void; reject(error: unknown): void } | undefined;

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  /** Settles as the job does. It may be ignored. */
  outcome(): Promise<unknown> {
    const outcome = new Promise((resolve, reject) => (this.#watcher = { resolve, reject }));
    outcome.catch(() => {});
    return outcome;
  }

  resolve(value: unknown): void {
    if (this.done) return;
    this.done = true;
    this.#watcher?.resolve(value);
    this.succeeded(value);
  }

  reject(error: unknown): void {
    if (this.done) return;
    this.done = true;
    // A callback could not tell a falsy reason from success.
    error ||= new ClusterError('METHOD_FAILED', `the real method failed with ${String(error)}`);
    this.#watcher?.reject(error);
    this.failed(error);
  }

  abort(): void {
    if (this.done) return;
    this.done = true;
    this.#watcher?.reject(new ClusterError('ABORTED', 'the caller gave up', { name: 'AbortError' }));
    this.#controller?.abort();
    this.onAbort?.();
  }

  protected abstract succeeded(value: unknown): void;
  protected abstract failed(error: unknown): void;
}

/** A job whose outcome goes to two functions. */
export class CallbackJob extends Job {
  protected readonly succeeded: (value: unknown) => void;
  protected readonly failed: (error: unknown) => void;

  constructor(succeeded: (value: unknown) => void, failed: (error: unknown) => void) {
    super();
    this.succeeded = succeeded;
    this.failed = failed;
  }
}

/**
 * Inside a real client's method, before its first `await`: a signal that fires when the caller aborts, times out or
 * dies. It never fires for a one-way call.
 */
export function callSignal(): AbortSignal {
  if (processState.job) return processState.job.signal;
  throw new ClusterError('NOT_IN_CALL', 'callSignal() works in a delegated method only, and before its first await');
}
