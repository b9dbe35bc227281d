// The parts that we use of packages that ship no declarations.

declare module 'byte' {
  class ByteBuffer {
    static wrap(bytes: Buffer): ByteBuffer;
    get(index: number): number;
    getUInt(index: number): number;
    put(byte: number): this;
    putUInt16(value: number): this;
    putUInt(value: number): this;
  }
  export = ByteBuffer;
}

declare module 'co' {
  function co(generator: Generator): Promise<unknown>;
  export = co;
}

declare module 'serialize-json' {
  export function encode(value: unknown): Buffer;
  export function decode(bytes: Buffer): unknown;
}
