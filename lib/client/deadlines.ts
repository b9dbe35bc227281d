import { periodFor, Ticker } from '../time.js';

export interface Timed {
  /** How many ms it has, not counting the time since `timedSince`. */
  left: number;
  timedSince: number;
  /** 0 while its time is not being counted. */
  dueAt: number;
}

const LONGEST_TICK = 50;

/**
 * One timer for all of a client's calls. Most are over before its next tick and cost it nothing; the rest are filed
 * then, by the millisecond in which they are due. None expires early, or more than two ticks late.
 */
export class Deadlines<Item extends Timed> {
  readonly #fileNewcomers: () => void;
  readonly #onExpiry: (item: Item) => void;
  readonly #ticker = new Ticker(elapsed => this.#tick(elapsed));
  readonly #due = new Map<number, Set<Item>>();
  #now = 0;
  /** The shortest time given to an item since the last tick. */
  #shortest = Infinity;

  /** `fileNewcomers` must call `file` for each item that has begun since it was last called, and is not over. */
  constructor(fileNewcomers: () => void, onExpiry: (item: Item) => void) {
    this.#fileNewcomers = fileNewcomers;
    this.#onExpiry = onExpiry;
  }

  /** An item that has `ms` has just begun. */
  expect(ms: number): void {
    if (ms >= this.#shortest) return;
    this.#shortest = ms;
    this.#ticker.period = Math.min(this.#ticker.period, periodFor(ms, LONGEST_TICK));
  }

  /** It expires when its time is up, or after `limit` if that is sooner. */
  file(item: Item, limit: number): void {
    const ms = Math.min(item.left, limit);
    if (ms === Infinity || item.dueAt > 0) return;
    item.timedSince = this.#now;
    item.dueAt = Math.floor(this.#now + ms) + 1;
    this.#due.set(item.dueAt, (this.#due.get(item.dueAt) ?? new Set<Item>()).add(item));
  }

  /** Stops counting, and brings `left` up to date. */
  release(item: Item): void {
    if (item.dueAt === 0) return;
    const others = this.#due.get(item.dueAt)!;
    if (others.delete(item) && others.size === 0) this.#due.delete(item.dueAt);
    item.left = Math.max(0, item.left - (this.#now - item.timedSince));
    item.dueAt = 0;
  }

  stop(): void {
    this.#ticker.period = this.#shortest = Infinity;
  }

  #tick(elapsed: number): void {
    const before = Math.floor(this.#now);
    const now = Math.floor((this.#now += elapsed));
    this.#fileNewcomers();
    let period = periodFor(this.#shortest, LONGEST_TICK);
    for (let wait = 1; wait < period && this.#due.size > 0; wait++) {
      if (wait === LONGEST_TICK || this.#due.has(now + wait)) period = wait;
    }
    this.#shortest = Infinity;
    this.#ticker.period = period;
    for (let ms = before + 1; ms <= now; ms++) {
      for (const item of this.#due.get(ms) ?? []) {
        this.release(item);
        this.#onExpiry(item);
      }
    }
  }
}
