import { ClusterError } from '../errors.js';
import { HEADER_SIZE, type Header, readHeader, VERSION } from './header.js';

/** One whole packet, as positions in `bytes`, which may hold other packets too. */
export interface Frame {
  header: Header;
  bytes: Buffer;
  jsonStart: number;
  bodyStart: number;
  end: number;
}

const EMPTY: Buffer = Buffer.alloc(0);

/** Bytes in, frames out. It never holds more than has arrived, and copies only a frame that spans chunks. */
export class FrameDecoder {
  /** The most that a frame's JSON and body may declare together. */
  limit: number;
  /** Bytes pushed and not yet returned in a frame. */
  buffered = 0;
  #current = EMPTY;
  #at = 0;
  #later: Buffer[] = [];
  #header: Header | undefined;

  constructor(limit: number) {
    this.limit = limit;
  }

  push(chunk: Buffer): void {
    if (this.buffered === 0) this.#current = chunk;
    else this.#later.push(chunk);
    this.buffered += chunk.length;
  }

  /** The next frame, or undefined until it is whole. Throws as soon as the bytes cannot be a packet. */
  next(): Frame | undefined {
    if (this.buffered === 0) return undefined;
    const header = (this.#header ??= this.#readHeader());
    if (!header) return undefined;
    const size = HEADER_SIZE + header.jsonLength + header.bodyLength;
    if (this.buffered < size) return undefined;

    this.#gather(size);
    const bytes = this.#current;
    const jsonStart = this.#at + HEADER_SIZE;
    const end = (this.#at += size);
    this.buffered -= size;
    this.#header = undefined;
    if (end === bytes.length) {
      this.#current = this.#later.shift() ?? EMPTY;
      this.#at = 0;
    }
    return { header, bytes, jsonStart, bodyStart: jsonStart + header.jsonLength, end };
  }

  #readHeader(): Header | undefined {
    this.#gather(1);
    if (this.#current[this.#at] !== VERSION) throw new ClusterError('BAD_PACKET', 'the bytes are not a packet');
    if (this.buffered < HEADER_SIZE) return undefined;
    this.#gather(HEADER_SIZE);
    const header = readHeader(this.#current, this.#at);
    const length = header.jsonLength + header.bodyLength;
    if (length > this.limit) {
      throw new ClusterError('BAD_PACKET', `a packet declares ${length} bytes, and the limit is ${this.limit}`);
    }
    return header;
  }

  /** Makes the next `size` bytes contiguous. */
  #gather(size: number): void {
    let missing = size - (this.#current.length - this.#at);
    if (missing <= 0) return;
    const parts = [this.#current.subarray(this.#at)];
    let used = 0;
    while (missing > 0) {
      const chunk = this.#later[used++]!;
      parts.push(chunk);
      missing -= chunk.length;
    }
    if (missing < 0) this.#later[--used] = parts.at(-1)!.subarray(missing);
    this.#later.splice(0, used);
    this.#current = Buffer.concat(parts, size);
    this.#at = 0;
  }
}
