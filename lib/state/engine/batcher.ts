/** A batch goes early at either size, so that its receiver can start on it while the next is being made. */
const BATCH_ITEMS = 64;
const BATCH_SIZE = 2 ** 15;

/** Gathers the items of one tick, to be sent together. */
export class Batcher<Item> {
  readonly #send: (items: Item[], size: number) => void;
  #items: Item[] = [];
  #size = 0;

  constructor(send: (items: Item[], size: number) => void) {
    this.#send = send;
  }

  add(item: Item, size: number): void {
    const count = this.#items.push(item);
    if ((this.#size += size) >= BATCH_SIZE || count === BATCH_ITEMS) this.flush();
    else if (count === 1) process.nextTick(this.flush);
  }

  readonly flush = (): void => {
    const [items, size] = [this.#items, this.#size];
    if (items.length === 0) return;
    this.#items = [];
    this.#size = 0;
    this.#send(items, size);
  };
}

/** Adds to the list that a map has for `key`. */
export function addTo<Key, Item>(lists: Map<Key, Item[]>, key: Key, item: Item): void {
  if (!lists.get(key)?.push(item)) lists.set(key, [item]);
}
