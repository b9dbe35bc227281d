import type { EventEmitter } from 'node:events';

const MAX_HELD = 10_000;
const MAX_HELD_SIZE = 32 * 2 ** 20;

/** Emits one kind of event, and keeps what arrives while nobody listens: a peer is reachable from the moment it joins. */
export class Inbox<Item> {
  readonly #emitter: EventEmitter;
  readonly #event: string;
  readonly #failed: (error: unknown, item: Item) => void;
  #held: [item: Item, size: number][] = [];
  #size = 0;

  /** `failed` hears of a listener that throws. */
  constructor(emitter: EventEmitter, event: string, failed: (error: unknown, item: Item) => void) {
    this.#emitter = emitter;
    this.#event = event;
    this.#failed = failed;
    this.watchListeners();
  }

  /** Must be called again after `removeAllListeners`, or what is kept would never be released. */
  watchListeners(): void {
    this.#emitter.off('newListener', this.#onNewListener).on('newListener', this.#onNewListener);
  }

  readonly #onNewListener = (event: unknown): void => {
    if (event === this.#event) queueMicrotask(() => this.#release());
  };

  /** Returns false if it could be neither emitted nor kept. */
  put(item: Item, size: number): boolean {
    if (this.#held.length === 0 && this.#emit(item)) return true;
    if (this.#held.length >= MAX_HELD || this.#size + size > MAX_HELD_SIZE) return false;
    this.#held.push([item, size]);
    this.#size += size;
    return true;
  }

  clear(): void {
    this.#held = [];
    this.#size = 0;
  }

  #release(): void {
    while (this.#held.length > 0 && this.#emitter.listenerCount(this.#event) > 0) {
      const [item, size] = this.#held.shift()!;
      this.#size -= size;
      this.#emit(item);
    }
  }

  #emit(item: Item): boolean {
    try {
      return this.#emitter.emit(this.#event, item);
    } catch (error) {
      this.#failed(error, item);
      return true;
    }
  }
}
