import { AsyncResource } from 'node:async_hooks';

const root = new AsyncResource('cluster-baton');

/** Runs `work` outside the caller's async context, so that the timers and sockets it makes carry nobody's. */
export function detached<Result>(work: () => Result): Result {
  return root.runInAsyncScope(work);
}

/** A gap between ticks counts for at most this much more than the period. */
const SLACK = 25;

/** Reports time as it passes, leaving out this process's own pauses: a peer is not late because we were asleep. */
export class Ticker {
  readonly #onTick: (elapsed: number) => void;
  #timer: NodeJS.Timeout | undefined;
  #period = Infinity;
  #last = 0;

  constructor(onTick: (elapsed: number) => void) {
    this.#onTick = onTick;
  }

  /** Infinity while stopped. */
  get period(): number {
    return this.#period;
  }

  /** Starts, changes the period, or stops when given Infinity. */
  set period(period: number) {
    if (period === this.#period) return;
    if (this.#period === Infinity) this.#last = performance.now();
    clearInterval(this.#timer);
    this.#period = period;
    if (period !== Infinity) this.#timer = detached(() => setInterval(() => this.#tick(), period));
  }

  #tick(): void {
    const now = performance.now();
    const elapsed = Math.min(now - this.#last, this.#period + Math.max(this.#period, SLACK));
    this.#last = now;
    this.#onTick(elapsed);
  }
}

/** A period that meets a timeout of `ms` to within a tenth, and no coarser than `longest`. */
export function periodFor(ms: number, longest: number): number {
  return ms === Infinity ? Infinity : Math.max(1, Math.min(longest, Math.floor(ms / 20)));
}

/** Like `setTimeout`, but by a Ticker's time. Returns what cancels it. */
export function countdown(ms: number, onEnd: () => void): () => void {
  let left = ms;
  const cancel = (): void => void (ticker.period = Infinity);
  const ticker = new Ticker(elapsed => {
    if ((left -= elapsed) > 0) return;
    cancel();
    onEnd();
  });
  ticker.period = periodFor(ms, 250);
  return cancel;
}

/** Waits for `work`, but no longer than `ms`. Resolves to whether it finished. */
export function within(ms: number, work: Promise<unknown>): Promise<boolean> {
  return new Promise((resolve, reject) => {
    const cancel = countdown(ms, () => resolve(false));
    work.finally(cancel).then(() => resolve(true), reject);
  });
}

/** Resolves after `ms`, or as soon as `signal` fires. */
export function pause(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise(resolve => {
    if (signal?.aborted) return resolve();
    const end = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener('abort', end);
      resolve();
    };
    const timer = setTimeout(end, ms);
    signal?.addEventListener('abort', end);
  });
}

/** Resolves after a whole turn of the event loop, by when the handles that were told to close are gone. */
export function handlesClosed(): Promise<void> {
  return new Promise(resolve => setImmediate(() => setImmediate(resolve)));
}

/** Doubles from `first` up to `longest`, with jitter so that processes do not retry in step. */
export function backoff(failures: number, first: number, longest: number): number {
  return Math.min(longest, first * 2 ** failures) * (0.75 + Math.random() / 4);
}
