const FIRST_CAPACITY = 8;

/**
 * The calls in progress, by their rising ids. A Map would do, but one that churns links each of its outgrown tables to
 * the next, so that once any is old, every finished call survives the young collections with all that it refers to.
 */
export class IdTable<Entry extends { readonly id: number }> {
  size = 0;
  #slots: (Entry | undefined)[] = Array.from({ length: FIRST_CAPACITY });
  /** Entries that lasted until their slot came round again. */
  readonly #lingering = new Map<number, Entry>();

  add(entry: Entry): void {
    if (++this.size * 2 > this.#slots.length) {
      const old = this.#slots;
      this.#slots = Array.from({ length: old.length * 2 });
      for (const other of old) if (other) this.#place(other);
    }
    this.#place(entry);
  }

  get(id: number): Entry | undefined {
    const entry = this.#slots[id & (this.#slots.length - 1)];
    return entry?.id === id ? entry : this.#lingering.get(id);
  }

  /** Removes an entry and returns it. */
  take(id: number): Entry | undefined {
    const index = id & (this.#slots.length - 1);
    let entry = this.#slots[index];
    if (entry?.id === id) this.#slots[index] = undefined;
    else {
      entry = this.#lingering.get(id);
      if (!this.#lingering.delete(id)) return undefined;
    }
    // Room taken by a burst is given back, since `all` has to step over it.
    if (--this.size === 0 && this.#slots.length > 4096) this.#slots = Array.from({ length: FIRST_CAPACITY });
    return entry;
  }

  /** A copy, in no particular order. */
  all(): Entry[] {
    return [...this.#lingering.values(), ...this.#slots.filter(entry => entry !== undefined)];
  }

  /** Those with an id above `first`, given that none is above `last`. */
  after(first: number, last: number): Entry[] {
    if (last - first > this.#slots.length) return this.all().filter(entry => entry.id > first);
    return Array.from({ length: last - first }, (_, i) => this.get(first + i + 1)).filter(entry => entry !== undefined);
  }

  #place(entry: Entry): void {
    const index = entry.id & (this.#slots.length - 1);
    const other = this.#slots[index];
    if (other) this.#lingering.set(other.id, other);
    this.#slots[index] = entry;
  }
}
