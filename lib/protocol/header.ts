import ByteBuffer from 'byte';

export const HEADER_SIZE = 24;
export const VERSION = 1;

/** The fixed part of every packet, big-endian. The JSON object and the body follow it. */
export interface Header {
  response: boolean;
  id: number;
  timeout: number;
  jsonLength: number;
  bodyLength: number;
}

const WORD = 2 ** 32;

/** Writes the header at the start of `target`. */
export function writeHeader(target: Buffer, { response, id, timeout, jsonLength, bodyLength }: Header): void {
  ByteBuffer.wrap(target)
    .put(VERSION)
    .put(response ? 1 : 0)
    .putUInt16(0)
    .putUInt(Math.floor(id / WORD))
    .putUInt(id % WORD)
    .putUInt(timeout)
    .putUInt(jsonLength)
    .putUInt(bodyLength);
}

export function readHeader(source: Buffer, at: number): Header {
  const bytes = ByteBuffer.wrap(source);
  return {
    response: bytes.get(at + 1) === 1,
    id: bytes.getUInt(at + 4) * WORD + bytes.getUInt(at + 8),
    timeout: bytes.getUInt(at + 12),
    jsonLength: bytes.getUInt(at + 16),
    bodyLength: bytes.getUInt(at + 20),
  };
}
