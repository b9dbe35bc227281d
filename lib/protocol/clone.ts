import { types } from 'node:util';
import { MAX_DEPTH, TooLarge } from './value_writer.js';

/** Starts a value in V8's format. MessagePack never uses this byte. */
export const CLONE_MARK = 0xc1;

const ERROR_CLASSES = [AggregateError, EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError, Error];

type ErrorField = [key: string, value: unknown, enumerable: boolean];
type ErrorPatch = [error: Error, classIndex: number, fields: ErrorField[]];
/** V8 keeps identity within one value, so the lists point into `root` and say what to restore there. */
type Parcel = [root: unknown, buffers: Uint8Array[], errors: ErrorPatch[]];

function define(target: object, key: string, value: unknown, enumerable = true): void {
  Object.defineProperty(target, key, { value, enumerable, writable: true, configurable: true });
}

export function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}

function isLeaf(value: object): boolean {
  return (
    ArrayBuffer.isView(value) ||
    types.isDate(value) ||
    types.isRegExp(value) ||
    types.isAnyArrayBuffer(value) ||
    types.isBoxedPrimitive(value)
  );
}

/** A value as it will arrive: class instances are plain objects, without their function-valued fields. */
export class Clone {
  readonly root: unknown;
  readonly #copies = new Map<object, object>();
  readonly #buffers: Buffer[] = [];
  readonly #errors: ErrorPatch[] = [];
  /** Strings are what can repeat without taking memory until they are written. */
  #room: number;

  /** Throws, naming the cause, on what cannot be sent. */
  constructor(value: unknown, limit: number) {
    this.#room = limit;
    this.root = this.#copy(value, 0);
  }

  serialize(): Buffer {
    const { Serializer } = require('node:v8') as typeof import('node:v8');
    const serializer = new Serializer();
    serializer.writeRawBytes(Uint8Array.of(CLONE_MARK));
    serializer.writeHeader();
    serializer.writeValue([this.root, this.#buffers, this.#errors] satisfies Parcel);
    return serializer.releaseBuffer();
  }

  #copy(value: unknown, depth: number): unknown {
    if (typeof value === 'function' || typeof value === 'symbol') throw new TypeError(`it holds a ${typeof value}`);
    if (typeof value === 'string' && (this.#room -= value.length) < 0) throw new TooLarge();
    if (typeof value !== 'object' || value === null) return value;
    const known = this.#copies.get(value);
    if (known) return known;
    if (depth++ >= MAX_DEPTH) throw new RangeError(`it nests deeper than ${MAX_DEPTH} levels`);

    if (Object.getPrototypeOf(value) === Object.prototype) return this.#copyFields(value, {}, depth);
    if (Array.isArray(value)) return this.#copyFields(value, Object.assign([], { length: value.length }), depth);
    if (Buffer.isBuffer(value)) {
      // V8 writes all the memory under a view, and a Buffer's often belongs to a pool.
      const copy = this.#remember(value, Buffer.allocUnsafeSlow(value.length));
      value.copy(copy);
      this.#buffers.push(copy);
      return copy;
    }
    if (types.isMap(value)) {
      const copy = this.#remember(value, new Map());
      for (const [key, item] of value) copy.set(this.#copy(key, depth), this.#copy(item, depth));
      return copy;
    }
    if (types.isSet(value)) {
      const copy = this.#remember(value, new Set());
      for (const item of value) copy.add(this.#copy(item, depth));
      return copy;
    }
    if (isError(value)) return this.#copyError(value, depth);
    if (isLeaf(value)) return value;
    // A promise, a URL or a Blob keeps its content out of reach and would arrive as {}.
    const tag = Object.prototype.toString.call(value).slice(8, -1);
    if (tag !== 'Object' && Object.keys(value).length === 0) throw new TypeError(`it holds a ${tag}`);
    return this.#copyFields(value, {}, depth);
  }

  #remember<Copy extends object>(value: object, copy: Copy): Copy {
    this.#copies.set(value, copy);
    return copy;
  }

  #copyFields(value: object, target: object, depth: number): object {
    const copy = this.#remember(value, target) as Record<string, unknown>;
    for (const [key, field] of Object.entries(value)) {
      if (typeof field === 'function' && !Array.isArray(value)) continue;
      if (key === '__proto__') define(copy, key, this.#copy(field, depth));
      else copy[key] = this.#copy(field, depth);
    }
    return copy;
  }

  #copyError(error: Error, depth: number): Error {
    const copy = this.#remember(error, new Error());
    const classIndex = ERROR_CLASSES.findIndex(known => known === Error || error instanceof known);
    const { prototype } = ERROR_CLASSES[classIndex]!;
    const fields: ErrorField[] = [];
    for (const key of new Set([...Object.getOwnPropertyNames(error), 'stack', 'name', 'message', 'code'])) {
      const field: unknown = Reflect.get(error, key);
      const comesWithClass = key !== 'stack' && !Object.hasOwn(error, key) && field === Reflect.get(prototype, key);
      if (comesWithClass || typeof field === 'function') continue;
      fields.push([key, this.#copy(field, depth), Object.prototype.propertyIsEnumerable.call(error, key)]);
    }
    this.#errors.push([copy, classIndex, fields]);
    return copy;
  }
}

/** Reads what `Clone.serialize` wrote, mark included. */
export function deserializeClone(bytes: Buffer): unknown {
  const { Deserializer } = require('node:v8') as typeof import('node:v8');
  const deserializer = new Deserializer(bytes.subarray(1));
  deserializer.readHeader();
  const [root, buffers, errors] = deserializer.readValue() as Parcel;
  for (const buffer of buffers) Object.setPrototypeOf(buffer, Buffer.prototype as object);
  for (const [error, classIndex, fields] of errors) {
    Object.setPrototypeOf(error, ERROR_CLASSES[classIndex]!.prototype);
    for (const [key, field, enumerable] of fields) define(error, key, field, enumerable);
  }
  return root;
}
