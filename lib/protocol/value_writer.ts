import { Encoded } from './encoded.js';
import { type ShapeTable, UNFIT_KEY, writeShape } from './shapes.js';

/** The deepest that a value may nest. */
export const MAX_DEPTH = 1000;

/**
 * The extension type of a string in UTF-16, which keeps lone surrogates and is several times faster than UTF-8 for
 * non-Latin text. msgpackr's registry is global, so this is a number that applications may not use.
 */
export const UTF16_EXTENSION = 0xf0;
const BEYOND_LATIN1 = /[\u0100-\uffff]/;

/** Ends the encoding of a value that is already past the limit, before it takes more time and memory. */
export class TooLarge extends Error {}

/** In place of a position: MessagePack would not carry this value exactly as `structuredClone` does. */
const UNFIT = -1;
const SLAB_SIZE = 256 * 1024;
/** Room for any number, any head, and any string that is written byte by byte. */
const HEADROOM = 64;
const SHORT_STRING = 48;
/** Below this many objects, a scan finds a repeat sooner than a Set does. */
const SCAN_LIMIT = 128;

function hasInheritedKeys(): boolean {
  for (const _ in {}) return true;
  return false;
}

/**
 * Writes MessagePack for msgpackr to read, appending to a slab. msgpackr's own writer silently alters some values, and
 * a walk to detect those costs a third as much again; this checks as it writes, in under half the time of the two.
 * Each method takes the position to write at, and returns the next one or `UNFIT`.
 */
export class ValueWriter {
  isBusy = false;
  #bytes!: Buffer;
  #view!: DataView;
  /** Where the value being written, or the next one, starts. */
  #start = 0;
  #safeEnd = 0;
  #table!: ShapeTable;
  #limit = 0;
  /** Filled from the end, so that `includes` can start where the objects do. */
  readonly #seen: (object | undefined)[] = Array.from({ length: SCAN_LIMIT });
  #seenCount = 0;
  #seenMany: Set<object | undefined> | undefined;

  constructor() {
    this.#useSlab(SLAB_SIZE);
  }

  /** Undefined for a value that needs `Clone`. `isList` promises an array with no named properties. */
  write(value: unknown, table: ShapeTable, limit: number, isList: boolean): Encoded | undefined {
    if (hasInheritedKeys()) return undefined;
    this.isBusy = true;
    this.#table = table;
    this.#limit = limit;
    try {
      const end = isList
        ? this.#array(value as unknown[], this.#room(this.#start, 0), 0)
        : this.#value(value, this.#start, 0);
      if (end === UNFIT) return undefined;
      const encoded = new Encoded(this.#bytes, this.#start, end);
      this.#start = end;
      return encoded;
    } finally {
      this.isBusy = false;
      while (this.#seenCount > 0) this.#seen[SCAN_LIMIT - this.#seenCount--] = undefined;
      this.#seenMany = undefined;
      if (this.#bytes.length > SLAB_SIZE * 16) this.#useSlab(SLAB_SIZE);
    }
  }

  /** Takes back the room of the last value written, which nothing may refer to any more. */
  reclaim({ bytes, start, end }: Encoded): void {
    if (bytes === this.#bytes && end === this.#start && !this.isBusy) this.#start = start;
  }

  #useSlab(size: number): void {
    this.#bytes = Buffer.allocUnsafeSlow(size);
    this.#view = new DataView(this.#bytes.buffer);
    this.#start = 0;
    this.#safeEnd = size - HEADROOM;
  }

  /** Makes room for `size` bytes and the headroom, which may move the value to another slab. */
  #room(at: number, size: number): number {
    if (at + size <= this.#safeEnd) return at;
    if (at - this.#start > this.#limit) throw new TooLarge();
    const written = this.#bytes.subarray(this.#start, at);
    this.#useSlab(Math.max(SLAB_SIZE, written.length * 2 + size + HEADROOM * 2));
    return written.copy(this.#bytes);
  }

  #value(value: unknown, at: number, depth: number): number {
    if (at > this.#safeEnd) at = this.#room(at, 0);
    if (typeof value === 'string') return this.#string(value, at);
    if (typeof value === 'number') return this.#number(value, at);
    if (typeof value === 'boolean') return this.#byte(value ? 0xc3 : 0xc2, at);
    if (typeof value === 'object') return value === null ? this.#byte(0xc0, at) : this.#object(value, at, depth + 1);
    if (value === undefined) return this.#head16(0xd4, 0, at);
    if (typeof value !== 'bigint' || BigInt.asIntN(64, value) !== value) return UNFIT;
    this.#view.setBigInt64(this.#byte(0xd3, at), value);
    return at + 9;
  }

  #byte(byte: number, at: number): number {
    this.#bytes[at] = byte;
    return at + 1;
  }

  #head16(type: number, value: number, at: number): number {
    this.#view.setUint16(this.#byte(type, at), value);
    return at + 3;
  }

  #head32(type: number, value: number, at: number): number {
    this.#view.setInt32(this.#byte(type, at), value);
    return at + 5;
  }

  #number(value: number, at: number): number {
    if ((value | 0) !== value || (value === 0 && 1 / value < 0)) {
      this.#view.setFloat64(this.#byte(0xcb, at), value);
      return at + 9;
    }
    // The one-byte integers from 64 up are taken by record shapes.
    if (value >= 0 && value < 0x40) return this.#byte(value, at);
    return value >>> 16 === 0 ? this.#head16(0xcd, value, at) : this.#head32(0xd2, value, at);
  }

  #string(value: string, at: number): number {
    const { length } = value;
    if (length > SHORT_STRING) return this.#text(value, at);
    const bytes = this.#bytes;
    let end = length < 32 ? this.#byte(0xa0 | length, at) : this.#byte(length, this.#byte(0xd9, at));
    let bits = 0;
    for (let i = 0; i < length; i++) bits |= bytes[end++] = value.charCodeAt(i);
    return bits < 0x80 ? end : this.#text(value, at);
  }

  #text(value: string, at: number): number {
    const isWide = BEYOND_LATIN1.test(value);
    at = this.#room(at, value.length * 2);
    if (isWide) {
      const size = this.#bytes.write(value, at + 6, 'utf16le');
      return this.#byte(UTF16_EXTENSION, this.#head32(0xc9, size, at)) + size;
    }
    const size = this.#bytes.write(value, at + 5);
    return this.#head32(0xdb, size, at) + size;
  }

  #object(value: object, at: number, depth: number): number {
    if (depth > MAX_DEPTH || !this.#isNew(value)) return UNFIT;
    if (Array.isArray(value)) {
      // The count finds named properties, such as a match's `index`.
      return Object.values(value).length === value.length ? this.#array(value, at, depth) : UNFIT;
    }
    const prototype: unknown = Object.getPrototypeOf(value);
    if (prototype === Object.prototype) return this.#record(value as Record<string, unknown>, at, depth);
    if (prototype === Buffer.prototype) return this.#buffer(value as Buffer, at);
    return prototype === Date.prototype ? this.#date((value as Date).getTime(), at) : UNFIT;
  }

  #array(items: unknown[], at: number, depth: number): number {
    const { length } = items;
    at = length < 16 ? this.#byte(0x90 | length, at) : this.#head32(0xdd, length, at);
    for (let i = 0; i < length && at !== UNFIT; i++) {
      const item = items[i];
      at = item === undefined && !(i in items) ? UNFIT : this.#value(item, at, depth);
    }
    return at;
  }

  #record(fields: Record<string, unknown>, at: number, depth: number): number {
    const shape = this.#table.find(fields);
    if (shape < 0) return this.#map(fields, at, depth);
    at = writeShape(shape, this.#bytes, at);
    let missing = this.#table.shapes[shape]!.length;
    for (const key in fields) {
      at = this.#value(fields[key], at, depth);
      if (at === UNFIT) return UNFIT;
      missing--;
    }
    // A getter may have deleted a field.
    return missing === 0 ? at : UNFIT;
  }

  #map(fields: Record<string, unknown>, at: number, depth: number): number {
    const keys = Object.keys(fields);
    at = this.#head32(0xdf, keys.length, at);
    for (const key of keys) {
      if (at === UNFIT || key === UNFIT_KEY) return UNFIT;
      at = this.#value(fields[key], this.#value(key, at, depth), depth);
    }
    return at;
  }

  #buffer(value: Buffer, at: number): number {
    at = this.#head32(0xc6, value.length, this.#room(at, value.length));
    this.#bytes.set(value, at);
    return at + value.length;
  }

  /** The 12-byte timestamp: nanoseconds, then seconds. */
  #date(time: number, at: number): number {
    if (Number.isNaN(time)) return UNFIT;
    const seconds = Math.floor(time / 1000);
    at = this.#head16(0xc7, 0x0cff, at);
    this.#view.setUint32(at, (time - seconds * 1000) * 1e6);
    this.#view.setInt32(at + 4, Math.floor(seconds / 2 ** 32));
    this.#view.setUint32(at + 8, seconds);
    return at + 12;
  }

  /** An object met twice is a cycle or a shared reference, and MessagePack keeps neither. */
  #isNew(value: object): boolean {
    const seen = this.#seen;
    const count = this.#seenCount;
    if (count === SCAN_LIMIT) {
      const many = (this.#seenMany ??= new Set(seen));
      return many.size < many.add(value).size;
    }
    if (seen.includes(value, SCAN_LIMIT - count)) return false;
    seen[SCAN_LIMIT - ++this.#seenCount] = value;
    return true;
  }
}
