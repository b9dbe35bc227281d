import { countdown, detached } from '../time.js';

/** Returns a promise if it has not finished yet. It neither throws nor rejects. */
export type Step = () => Promise<unknown> | undefined;

/** Runs the steps of each key one after another, so that a slow real `unSubscribe` cannot undo the next `subscribe`. */
export class Turns {
  readonly #patience: number;
  readonly #last = new Map<string, Promise<unknown>>();
  readonly #waits = new Set<() => void>();

  /** A step is waited for at most `patience` ms, since some real `subscribe` methods never return. */
  constructor(patience: number) {
    this.#patience = patience;
  }

  /** Runs `step` at once if its key is free. A subscription outlives its subscriber, so it has nobody's async context. */
  take(key: string, step: Step): void {
    const before = this.#last.get(key);
    const running = detached(() => (before ? this.#after(before).then(step) : step()));
    if (!running) return;
    this.#last.set(key, running);
    void running.then(() => this.#last.get(key) === running && this.#last.delete(key));
  }

  /** Waits for nothing any more, which leaves no timer. */
  close(): void {
    for (const end of this.#waits) end();
  }

  #after(before: Promise<unknown>): Promise<void> {
    return new Promise(resolve => {
      const end = (): void => {
        cancel();
        this.#waits.delete(end);
        resolve();
      };
      const cancel = countdown(this.#patience, end);
      this.#waits.add(end);
      void before.then(end);
    });
  }
}
