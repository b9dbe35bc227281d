/** A message that is ready to go: its name on the broker, and its place in the batch. */
export interface Outgoing {
  index: number;
  name: string;
  payload: Buffer;
  nameBytes: number;
}

const varintBytes = (value: number): number => (value < 2 ** 7 ? 1 : value < 2 ** 14 ? 2 : value < 2 ** 21 ? 3 : 4);

/** The size of its PUBLISH packet at the largest: in MQTT 5, with a packet identifier. */
export function packetBytes({ nameBytes, payload }: Outgoing): number {
  const length = 2 + nameBytes + 2 + 1 + payload.length;
  return 1 + varintBytes(length) + length;
}

/** QoS 0 PUBLISH packets in one buffer. The driver would make six stream writes for each. */
export function plainPackets(batch: Outgoing[], isVersion5: boolean): Buffer {
  const packets = Buffer.allocUnsafe(batch.reduce((room, message) => room + packetBytes(message), 0));
  let end = 0;
  for (const { name, payload, nameBytes } of batch) {
    packets[end++] = 0x30;
    let length = 2 + nameBytes + Number(isVersion5) + payload.length;
    for (; length > 127; length >>= 7) packets[end++] = (length & 127) | 128;
    packets[end++] = length;
    end = packets.writeUInt16BE(nameBytes, end);
    end += packets.write(name, end);
    // No properties.
    if (isVersion5) packets[end++] = 0;
    packets.set(payload, end);
    end += payload.length;
  }
  return packets.subarray(0, end);
}
