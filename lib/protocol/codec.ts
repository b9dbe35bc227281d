import { addExtension, Unpackr } from 'msgpackr';
import { ClusterError, type ErrorDetails, messageOf } from '../errors.js';
import { Clone, CLONE_MARK, deserializeClone, isError } from './clone.js';
import { copyBytes, Encoded } from './encoded.js';
import { MAX_SHAPES, ShapeTable, writeShape } from './shapes.js';
import { TooLarge, UTF16_EXTENSION, ValueWriter } from './value_writer.js';

/** A user's own encoding of arguments, results and pushed values. */
export interface Transcode {
  encode(value: unknown): Buffer;
  decode(bytes: Buffer): unknown;
}

addExtension({ type: UTF16_EXTENSION, unpack: bytes => (bytes as Buffer).toString('utf16le') });

/** msgpackr reads the strings of a source this short without leaving JavaScript, which is faster. */
const shortSource = Buffer.alloc(128);
/** Buffers within a smaller message are copied out, since a view would pin the whole chunk. */
const VIEW_THRESHOLD = 16 * 1024;

/** Decodes the values of one sender. */
export class ValueReader {
  readonly #shapes: string[][] = [];
  readonly #unpackr: Unpackr & { copyBuffers?: boolean } = new Unpackr({
    mapsAsObjects: true,
    getStructures: () => this.#shapes.map(keys => [...keys]),
  });

  get shapeCount(): number {
    return this.#shapes.length;
  }

  learn(keys: unknown): void {
    const valid = Array.isArray(keys) && keys.every(key => typeof key === 'string');
    if (!valid || this.#shapes.length >= MAX_SHAPES) throw new ClusterError('BAD_PACKET', 'a record shape is invalid');
    // msgpackr loads shapes when it meets an unknown one, and reads the rest of that value from a plain Uint8Array,
    // which would change the type of its Buffers. So it meets each one here first, in a record of zeros.
    const record = Buffer.alloc(keys.length + 2);
    this.#unpackr.unpack(record, writeShape(this.#shapes.push(keys) - 1, record, 0) + keys.length);
  }

  /** With `mayBorrow`, large Buffers in the result are views of `bytes`. */
  read(bytes: Buffer, start: number, end: number, mayBorrow: boolean): unknown {
    if (bytes[start] === CLONE_MARK) return deserializeClone(bytes.subarray(start, end));
    const size = end - start;
    this.#unpackr.copyBuffers = !mayBorrow || size < VIEW_THRESHOLD;
    if (size > shortSource.length) return this.#unpackr.unpack(bytes, { start, end });
    copyBytes(bytes, start, end, shortSource, 0);
    return this.#unpackr.unpack(shortSource, size);
  }
}

const sharedWriter = new ValueWriter();

/** Encodes one client's values, and decodes them again for use within its own process. */
export class Codec {
  readonly transcode: Transcode | undefined;
  readonly #limit: number;
  readonly #site: ErrorDetails;
  readonly #table = new ShapeTable();
  #reader: ValueReader | undefined;

  constructor(limit: number, transcode: Transcode | undefined, site: ErrorDetails) {
    this.#limit = limit;
    this.transcode = transcode;
    this.#site = site;
  }

  /** What a reader must have learnt before it is given anything encoded so far. */
  get shapes(): readonly string[][] {
    return this.#table.shapes;
  }

  /** `isList` promises a dense array with no named properties, which saves a check. */
  encode(value: unknown, isList = false): Encoded {
    let encoded: Encoded;
    try {
      encoded = this.#pack(value, isList) ?? this.#packClone(new Clone(value, this.#limit));
    } catch (cause) {
      if (cause instanceof TooLarge) throw this.tooLarge(`over ${this.#limit}`, this.#limit);
      throw this.#unsendable(cause);
    }
    return this.within(this.#limit, encoded);
  }

  /** Never throws: an error that cannot travel whole goes with its primitive fields. */
  encodeError(error: unknown, limit = this.#limit): Encoded {
    try {
      return this.within(limit, this.encode(error));
    } catch (failure) {
      const bytes = new Clone(summarize(isError(error) ? error : (failure as Error)), Infinity).serialize();
      return new Encoded(bytes, 0, bytes.length);
    }
  }

  encodeShape(index: number): Encoded {
    return this.encode(this.shapes[index], true);
  }

  /** Frees the room of a value that has just been encoded and copied, and that nothing else refers to. */
  reclaim(encoded: Encoded): void {
    sharedWriter.reclaim(encoded);
  }

  within(limit: number, encoded: Encoded): Encoded {
    if (encoded.size > limit) throw this.tooLarge(encoded.size, limit);
    return encoded;
  }

  tooLarge(size: number | string, limit: number): ClusterError {
    const message = `a value of ${size} bytes cannot be sent: maxMessageSize is ${limit}`;
    return new ClusterError('MESSAGE_TOO_LARGE', message, this.#site);
  }

  /** A fresh copy of a value that this codec encoded. */
  decode({ bytes, start, end }: Encoded): unknown {
    const reader = (this.#reader ??= new ValueReader());
    while (reader.shapeCount < this.shapes.length) reader.learn(this.shapes[reader.shapeCount]);
    return reader.read(bytes, start, end, false);
  }

  /** A value as a follower would be given it. */
  copy(value: unknown): unknown {
    return this.unwrap(this.decode(this.encode(this.wrap(value))));
  }

  /** Applies the `transcode` option, if any, to an argument, a result or a pushed value. */
  wrap(value: unknown): unknown {
    if (this.transcode === undefined || value === undefined) return value;
    try {
      return this.transcode.encode(value);
    } catch (cause) {
      throw this.#unsendable(cause);
    }
  }

  unwrap(value: unknown): unknown {
    return this.transcode === undefined || value === undefined ? value : this.transcode.decode(value as Buffer);
  }

  #pack(value: unknown, isList: boolean): Encoded | undefined {
    // A getter within a value may itself make a call.
    return (sharedWriter.isBusy ? new ValueWriter() : sharedWriter).write(value, this.#table, this.#limit, isList);
  }

  #packClone(clone: Clone): Encoded {
    const packed = this.#pack(clone.root, false);
    if (packed) return packed;
    const bytes = clone.serialize();
    return new Encoded(bytes, 0, bytes.length);
  }

  #unsendable(cause: unknown): ClusterError {
    return new ClusterError('UNSENDABLE', `a value cannot be sent: ${messageOf(cause)}`, { ...this.#site, cause });
  }
}

const SUMMARY_TEXT = 1024;
const SUMMARY_FIELDS = 12;

function readQuietly(error: Error, key: string): unknown {
  try {
    return Reflect.get(error, key);
  } catch {
    return undefined;
  }
}

function summarize(error: Error): Error {
  const summary = new Error();
  for (const key of ['name', 'message', 'stack', 'code', ...Object.keys(error).slice(0, SUMMARY_FIELDS)]) {
    const field = readQuietly(error, key);
    if (typeof field === 'string') Reflect.set(summary, key, field.slice(0, SUMMARY_TEXT));
    else if (typeof field === 'number' || typeof field === 'boolean') Reflect.set(summary, key, field);
  }
  return summary;
}
