interface Watched {
  readonly signal: AbortSignal | undefined;
  /** Its place among those that share its signal, or -1. */
  signalSlot: number;
}

/** Watches the signals of many calls with one listener on each, so that a shared signal never warns of a leak. */
export class SignalWatch<Item extends Watched> {
  readonly #watched = new WeakMap<AbortSignal, Item[]>();
  readonly #listener: (event: Event) => void;

  constructor(onAbort: (item: Item) => void) {
    this.#listener = event => Array.from(this.#watched.get(event.target as AbortSignal)!).forEach(onAbort);
  }

  add(signal: AbortSignal, item: Item): void {
    let items = this.#watched.get(signal);
    if (!items) this.#watched.set(signal, (items = []));
    item.signalSlot = items.push(item) - 1;
    if (item.signalSlot === 0) signal.addEventListener('abort', this.#listener);
  }

  delete(item: Item): void {
    if (item.signalSlot < 0) return;
    const items = this.#watched.get(item.signal!)!;
    const last = items.pop()!;
    if (last !== item) items[(last.signalSlot = item.signalSlot)] = last;
    item.signalSlot = -1;
    if (items.length === 0) item.signal!.removeEventListener('abort', this.#listener);
  }
}
