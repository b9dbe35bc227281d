const SHORT_COPY = 64;

export function copyBytes(source: Buffer, start: number, end: number, target: Buffer, at: number): void {
  if (end - start > SHORT_COPY) source.copy(target, at, start, end);
  else for (let i = start; i < end; i++) target[at++] = source[i]!;
}

/** The bytes of one value. They never change, but they share their memory with other values until `keep()`. */
export class Encoded {
  bytes: Buffer;
  start: number;
  end: number;

  constructor(bytes: Buffer, start: number, end: number) {
    this.bytes = bytes;
    this.start = start;
    this.end = end;
  }

  get size(): number {
    return this.end - this.start;
  }

  view(): Buffer {
    return this.bytes.subarray(this.start, this.end);
  }

  copyTo(target: Buffer, at: number): void {
    copyBytes(this.bytes, this.start, this.end, target, at);
  }

  /** Moves to memory of its own, so that holding on to it pins nothing else. */
  keep(): this {
    if (this.size === this.bytes.length) return this;
    const own = Buffer.alloc(this.size);
    this.copyTo(own, 0);
    this.bytes = own;
    this.start = 0;
    this.end = own.length;
    return this;
  }
}
