export interface HeapItem {
  /** Its place in the one heap that holds it, or -1. */
  index: number;
}

/** A binary heap from which any item can be removed. */
export class Heap<Item extends HeapItem> {
  readonly items: Item[] = [];
  readonly #precedes: (a: Item, b: Item) => boolean;

  constructor(precedes: (a: Item, b: Item) => boolean) {
    this.#precedes = precedes;
  }

  get first(): Item | undefined {
    return this.items[0];
  }

  /** Adds an item, or moves one whose key has changed. */
  place(item: Item): void {
    const { items } = this;
    let index = item.index < 0 ? items.push(item) - 1 : item.index;
    while (index > 0 && this.#precedes(item, items[(index - 1) >> 1]!)) index = this.#move((index - 1) >> 1, index);
    for (let child = 2 * index + 1; child < items.length; child = 2 * index + 1) {
      if (child + 1 < items.length && this.#precedes(items[child + 1]!, items[child]!)) child++;
      if (!this.#precedes(items[child]!, item)) break;
      index = this.#move(child, index);
    }
    items[(item.index = index)] = item;
  }

  remove(item: Item): void {
    const last = this.items.pop()!;
    if (last !== item) {
      this.items[(last.index = item.index)] = last;
      this.place(last);
    }
    item.index = -1;
  }

  #move(from: number, to: number): number {
    (this.items[to] = this.items[from]!).index = to;
    return from;
  }
}
