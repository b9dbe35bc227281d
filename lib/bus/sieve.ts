/** Bits for each name that it has room for, which lets through about one absent name in 20. */
const BITS_PER_NAME = 16;

/**
 * Tells most absent names from present ones by one bit. A look-up in a map of many thousand names misses the
 * processor's cache several times, which costs more than all the rest of a delivery; these bits stay in it.
 */
export class Sieve {
  readonly #bits: Uint8Array;
  readonly #shift: number;
  #room: number;

  /** Has room for as many names again. */
  constructor(names: ReadonlyMap<string, unknown>) {
    this.#shift = Math.clz32(names.size * BITS_PER_NAME);
    this.#bits = new Uint8Array(2 ** (32 - this.#shift - 3));
    this.#room = 2 * names.size;
    for (const name of names.keys()) this.add(name);
  }

  /** Returns false once it is too full to be of use. A name cannot be taken out. */
  add(name: string): boolean {
    const bit = this.#bitOf(name);
    this.#bits[bit >> 3]! |= 1 << (bit & 7);
    return --this.#room > 0;
  }

  mayHave(name: string): boolean {
    const bit = this.#bitOf(name);
    return (this.#bits[bit >> 3]! & (1 << (bit & 7))) !== 0;
  }

  #bitOf(name: string): number {
    let hash = 1;
    for (let at = 0; at < name.length; at++) hash = Math.imul(hash ^ name.charCodeAt(at), 0x9e3779b1);
    return hash >>> this.#shift;
  }
}
