import { ClusterError } from '../errors.js';
import type { Frame } from './frame_decoder.js';
import { HEADER_SIZE, writeHeader } from './header.js';

/** A packet that is not a batch: the handshake, and everything that cluster-client says. */
export interface Packet {
  json: { type: string; [field: string]: unknown };
  body?: Buffer;
  id?: number;
  timeout?: number;
  response?: boolean;
}

export function encodePacket({ json, body, id = 0, timeout = 0, response = false }: Packet): Buffer {
  const text = JSON.stringify(json);
  const jsonLength = Buffer.byteLength(text);
  const bodyLength = body?.length ?? 0;
  const bytes = Buffer.allocUnsafe(HEADER_SIZE + jsonLength + bodyLength);
  writeHeader(bytes, { response, id, timeout, jsonLength, bodyLength });
  bytes.write(text, HEADER_SIZE);
  body?.copy(bytes, HEADER_SIZE + jsonLength);
  return bytes;
}

export function decodePacket({ header, bytes, jsonStart, bodyStart, end }: Frame): Required<Packet> {
  let json: Packet['json'] | null;
  try {
    json = JSON.parse(bytes.toString('utf8', jsonStart, bodyStart)) as typeof json;
  } catch (cause) {
    throw new ClusterError('BAD_PACKET', 'a packet holds no JSON', { cause });
  }
  if (typeof json?.type !== 'string') throw new ClusterError('BAD_PACKET', 'a packet has no type');
  const { id, timeout, response } = header;
  return { json, body: bytes.subarray(bodyStart, end), id, timeout, response };
}
