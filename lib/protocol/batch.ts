import { ClusterError } from '../errors.js';
import type { ValueReader } from './codec.js';
import type { Encoded } from './encoded.js';
import type { Frame } from './frame_decoder.js';
import { HEADER_SIZE, writeHeader } from './header.js';
import { Kind } from './messages.js';

const BATCH_JSON = Buffer.from('{"type":"batch"}');
const BODY_START = HEADER_SIZE + BATCH_JSON.length;
/** kind (1), tag (2), amount (4), id (8, a float), length of the value (4). */
const MESSAGE_HEAD = 19;

/** A batch leaves early at either of these, so that both processes work at once. */
const FULL_BYTES = 16 * 1024;
const FULL_COUNT = 64;
/** A value of this size ends its batch and is written from where it lies. */
export const LARGE_VALUE = 16 * 1024;

/** What a batch may hold besides one largest value. */
export const BATCH_OVERHEAD = 64 * 1024;

interface Page {
  bytes: Buffer;
  view: DataView;
}

/** Pages are borrowed for the life of a batch, so that an idle connection holds none. */
const sparePages: Page[] = [];
const MAX_SPARE_PAGES = 16;

function borrowPage(): Page {
  const spare = sparePages.pop();
  if (spare) return spare;
  const bytes = Buffer.allocUnsafeSlow(FULL_BYTES + MESSAGE_HEAD + LARGE_VALUE);
  BATCH_JSON.copy(bytes, HEADER_SIZE);
  return { bytes, view: new DataView(bytes.buffer) };
}

/** Gathers messages into one packet. */
export class BatchWriter {
  /** The packet's size so far; 0 when it has no message. */
  size = 0;
  /** The end of the packet, after `seal()`, when its last value was too large to copy. */
  tail: Buffer | undefined;
  #page: Page | undefined;
  #count = 0;

  /** Returns true when the batch is full: it must be sealed and reset before the next message. */
  add(kind: Kind, id: number, tag: number, amount: number, value: Encoded | undefined): boolean {
    const { bytes, view } = (this.#page ??= borrowPage());
    const length = value === undefined ? 0 : value.end - value.start;
    let at = this.size || BODY_START;
    bytes[at] = kind;
    view.setUint16(at + 1, tag);
    view.setUint32(at + 3, amount);
    view.setFloat64(at + 7, id);
    view.setUint32(at + 15, length);
    at += MESSAGE_HEAD;
    this.size = at + length;
    if (value !== undefined) {
      if (length >= LARGE_VALUE) this.tail = value.view();
      else value.copyTo(bytes, at);
    }
    // Nobody is waiting to answer a push, so only their bytes count.
    if (kind !== Kind.Push) this.#count++;
    return this.size >= FULL_BYTES || this.#count >= FULL_COUNT;
  }

  /** The packet, without its `tail`. */
  seal(): Buffer {
    const { bytes } = this.#page!;
    const bodyLength = this.size - BODY_START;
    writeHeader(bytes, { response: false, id: 0, timeout: 0, jsonLength: BATCH_JSON.length, bodyLength });
    return bytes.subarray(0, this.size - (this.tail?.length ?? 0));
  }

  /** Starts a new batch. `reusable` says that nothing refers to the sealed bytes any more. */
  reset(reusable: boolean): void {
    if (reusable && this.#page && sparePages.length < MAX_SPARE_PAGES) sparePages.push(this.#page);
    this.#page = this.tail = undefined;
    this.size = this.#count = 0;
  }
}

export interface Receiver {
  receive(kind: Kind, id: number, tag: number, amount: number, value: unknown, size: number): void;
}

export function isBatch({ bytes, jsonStart, bodyStart }: Frame): boolean {
  if (bodyStart - jsonStart !== BATCH_JSON.length) return false;
  for (let i = 0; i < BATCH_JSON.length; i++) if (bytes[jsonStart + i] !== BATCH_JSON[i]) return false;
  return true;
}

/** Hands each message of a batch to `receiver`, apart from shapes, which teach `reader`. */
export function readBatch({ bytes, bodyStart, end }: Frame, reader: ValueReader, receiver: Receiver): void {
  for (let at = bodyStart; at < end;) {
    const start = at + MESSAGE_HEAD;
    const size = start > end ? Infinity : bytes.readUInt32BE(at + 15);
    if (start + size > end) throw new ClusterError('BAD_PACKET', 'a message runs past the end of its batch');
    const kind = bytes[at] as Kind;
    const value = size === 0 ? undefined : reader.read(bytes, start, start + size, true);
    if (kind === Kind.Shape) reader.learn(value);
    else {
      const id = bytes.readDoubleBE(at + 7);
      receiver.receive(kind, id, bytes.readUInt16BE(at + 1), bytes.readUInt32BE(at + 3), value, size);
    }
    at = start + size;
  }
}
