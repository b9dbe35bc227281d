/** Watches the signals of many calls with one listener on each, so that a shared signal never warns of a leak. */
export class SignalWatch<Item> {
  readonly #watched = new Map<AbortSignal, Set<Item>>();
  readonly #listener: (event: Event) => void;

  constructor(onAbort: (item: Item) => void) {
    this.#listener = event => {
      for (const item of this.#watched.get(event.target as AbortSignal) ?? []) onAbort(item);
    };
  }

  add(signal: AbortSignal, item: Item): void {
    const items = this.#watched.get(signal);
    if (items) return void items.add(item);
    this.#watched.set(signal, new Set<Item>().add(item));
    signal.addEventListener('abort', this.#listener);
  }

  delete(signal: AbortSignal, item: Item): void {
    const items = this.#watched.get(signal);
    if (!items?.delete(item) || items.size > 0) return;
    this.#watched.delete(signal);
    signal.removeEventListener('abort', this.#listener);
  }
}
