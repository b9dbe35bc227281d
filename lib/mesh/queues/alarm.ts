import { detached } from '../../time.js';

/** The clock is read again at least this often, in case it has been changed. */
const LONGEST_SLEEP = 1000;
const RETRY_DELAY = 250;

/** Rings when the earliest of some changing times has come, one ring at a time. */
export class Alarm {
  readonly #earliest: () => number | undefined;
  readonly #ring: () => Promise<unknown>;
  #timer: NodeJS.Timeout | undefined;
  /** What the timer is set for. While it rings, no time is earlier. */
  #due = Infinity;
  #isStopped = false;

  constructor(earliest: () => number | undefined, ring: () => Promise<unknown>) {
    this.#earliest = earliest;
    this.#ring = ring;
  }

  /** Cheap unless the earliest time has come closer. */
  set(): void {
    const due = this.#earliest() ?? Infinity;
    if (due >= this.#due) return;
    this.#due = due;
    this.#after(Math.min(due - Date.now(), LONGEST_SLEEP), () => this.#wake());
  }

  stop(): void {
    this.#isStopped = true;
    clearTimeout(this.#timer);
  }

  #wake(): void {
    if ((this.#earliest() ?? Infinity) > Date.now()) return this.#reset();
    this.#due = -Infinity;
    this.#ring().then(
      () => this.#reset(),
      () => this.#after(RETRY_DELAY, () => this.#reset()),
    );
  }

  #reset(): void {
    this.#due = Infinity;
    this.set();
  }

  #after(ms: number, run: () => void): void {
    clearTimeout(this.#timer);
    if (!this.#isStopped) this.#timer = detached(() => setTimeout(run, Math.max(ms, 1)).unref());
  }
}
