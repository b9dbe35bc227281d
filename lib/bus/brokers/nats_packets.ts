/** Marks a payload as JSON. One without it is a string. */
export const HEADER = 'Baton';
const HEADERS = Buffer.from(`NATS/1.0\r\n${HEADER}: json\r\n\r\n`);
const QUOTE = 0x22;
const LINE_END = Buffer.from('\r\n');

/** The string that a JSON text stands for, if it is one that UTF-8 can carry. */
function rawString(json: Buffer): Buffer | undefined {
  if (json[0] !== QUOTE) return undefined;
  if (!json.includes('\\')) return json.subarray(1, -1);
  const value = JSON.parse(json.toString()) as string;
  return value.isWellFormed() ? Buffer.from(value) : undefined;
}

/** A batch of PUB and HPUB commands in one buffer. The driver would encode a line and the headers for each. */
export class Packets {
  readonly #limit: number;
  readonly #pieces: Buffer[] = [];
  /** For each subject, what goes before a JSON payload of the size last seen. */
  readonly #heads = new Map<string, { bytes: number; head: Buffer }>();

  constructor(limit: number) {
    this.#limit = limit;
  }

  /** Returns the size of the message as the server counts it. One past the limit is left out. */
  add(subject: string, json: Buffer): number {
    const raw = rawString(json);
    const bytes = raw ? raw.length : HEADERS.length + json.length;
    if (bytes > this.#limit) return bytes;
    const head = raw ? Buffer.from(`PUB ${subject} ${bytes}\r\n`) : this.#jsonHead(subject, bytes);
    this.#pieces.push(head, raw ?? json, LINE_END);
    return bytes;
  }

  finish(): Buffer {
    return Buffer.concat(this.#pieces);
  }

  #jsonHead(subject: string, bytes: number): Buffer {
    const last = this.#heads.get(subject);
    if (last?.bytes === bytes) return last.head;
    const head = Buffer.concat([Buffer.from(`HPUB ${subject} ${HEADERS.length} ${bytes}\r\n`), HEADERS]);
    this.#heads.set(subject, { bytes, head });
    return head;
  }
}

/**
 * The driver's payload is a view of the bytes that it read, so our own headers show just before it. Parsing them
 * would cost more than the rest of a delivery. False proves nothing.
 */
export function followsOurHeaders({ buffer, byteOffset }: Uint8Array): boolean {
  if (byteOffset < HEADERS.length) return false;
  const before = new Uint8Array(buffer, byteOffset - HEADERS.length, HEADERS.length);
  for (let at = 0; at < HEADERS.length; at++) if (before[at] !== HEADERS[at]) return false;
  return true;
}
