/** The deepest that a value may nest. */
export const MAX_DEPTH = 1000;
/** An object with more keys is taken for a dictionary, whose shape is not worth remembering. */
export const MAX_RECORD_KEYS = 128;

/** Below this many objects, a scan finds a repeat sooner than a Set does. */
const SCAN_LIMIT = 24;
const MAX_TIMESTAMP = 2 ** 32 * 1000;

/** One walk over a value, to learn whether MessagePack would carry it exactly as `structuredClone` does. */
export class Survey {
  hasDictionary = false;
  readonly #few: object[] = [];
  #many: Set<object> | undefined;

  fits(value: unknown, depth: number): boolean {
    switch (typeof value) {
      case 'string':
        return value.isWellFormed();
      case 'number':
        return value !== 0 || 1 / value > 0;
      case 'object':
        return value === null || (depth < MAX_DEPTH && this.#isNew(value) && this.#objectFits(value, depth + 1));
      case 'bigint':
        return BigInt.asIntN(64, value) === value;
      default:
        return value === undefined || typeof value === 'boolean';
    }
  }

  itemsFit(items: readonly unknown[], depth: number): boolean {
    for (let i = 0; i < items.length; i++) {
      const item = items[i];
      if (item === undefined ? !(i in items) : !this.fits(item, depth)) return false;
    }
    return true;
  }

  #objectFits(value: object, depth: number): boolean {
    const prototype: unknown = Object.getPrototypeOf(value);
    if (prototype === Object.prototype) return this.#fieldsFit(value as Record<string, unknown>, depth);
    if (prototype === Array.prototype) {
      const items = value as unknown[];
      // The count finds named properties, such as a match's `index`.
      return Array.isArray(items) && this.itemsFit(items, depth) && Object.values(items).length === items.length;
    }
    if (prototype !== Date.prototype) return prototype === Buffer.prototype;
    const time = (value as Date).getTime();
    return time >= 0 && time < MAX_TIMESTAMP;
  }

  #fieldsFit(fields: Record<string, unknown>, depth: number): boolean {
    let count = 0;
    for (const key in fields) {
      // msgpackr renames the first and picks an object's encoding by the second.
      if (key === '__proto__' || key === 'constructor' || !key.isWellFormed()) return false;
      if (!this.fits(fields[key], depth)) return false;
      count++;
    }
    if (count > MAX_RECORD_KEYS) this.hasDictionary = true;
    return true;
  }

  /** An object met twice is a cycle or a shared reference, and MessagePack keeps neither. */
  #isNew(value: object): boolean {
    const few = this.#few;
    if (few.length < SCAN_LIMIT) return !few.includes(value) && few.push(value) > 0;
    const many = (this.#many ??= new Set(few));
    return many.size < many.add(value).size;
  }
}
