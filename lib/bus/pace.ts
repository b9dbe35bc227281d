import { Waiters } from './waiters.js';

/** A reader is asked for a receipt each time it has been sent this much. */
const MARK_BYTES = 512 * 1024;
/** Publishers wait for a reader that is this far behind: well before the core starts to skip its pushes. */
const LAG_BYTES = 2 * 1024 * 1024;
/** A lagging reader that sends no receipt for this long is no longer waited for. */
const STALL_MS = 1000;

/** How far one reader has got. */
export class Progress {
  sent = 0;
  marked = 0;
  reached = 0;
  /** When it began to lag, or last sent a receipt. */
  since = 0;
}

/** Slows publishers to the speed of the readers, so that a burst loses nothing, but not for one that is stuck. */
export class Pace {
  readonly #lagging = new Set<Progress>();
  readonly #waiters = new Waiters();

  get isHeld(): boolean {
    if (this.#lagging.size === 0) return false;
    const now = performance.now();
    return [...this.#lagging].some(({ since }) => now - since < STALL_MS);
  }

  /** Counts a push. Returns a mark to send after it, if one is due. */
  sent(reader: Progress, bytes: number): number | undefined {
    reader.sent += bytes;
    if (reader.sent - reader.reached > LAG_BYTES && !this.#lagging.has(reader)) {
      reader.since = performance.now();
      this.#lagging.add(reader);
    }
    return reader.sent - reader.marked < MARK_BYTES ? undefined : (reader.marked = reader.sent);
  }

  /** The reader has come to a mark. One that has left has come to `Infinity`. */
  reached(reader: Progress, mark: number): void {
    reader.reached = mark;
    reader.since = performance.now();
    if (reader.sent - mark > LAG_BYTES || !this.#lagging.delete(reader) || this.isHeld) return;
    this.#waiters.wake();
  }

  /** Resolves when the readers have caught up, or after `ms`. */
  wait(ms: number): Promise<void> {
    return this.#waiters.wait(ms);
  }
}
