import { isAscii } from 'node:buffer';

/**
 * Messages between processes, in a form whose cost is nearly all per batch: the distinct topics; for each message,
 * its topic's index and its payload's length in bytes; and the payloads end to end.
 */
export type Parcel = [topics: string[], spans: number[], payloads: Buffer];

/** A publisher gathers texts. The leader gathers bytes, and passes them on without decoding them. */
export class ParcelWriter<Payload extends string | Buffer> {
  readonly topics: string[] = [];
  readonly #indexes = new Map<string, number>();
  readonly #spans: number[] = [];
  readonly #payloads: Payload[] = [];
  #length = 0;

  /** Returns the number of messages before this one. */
  add(topic: string, payload: Payload): number {
    let index = this.#indexes.get(topic);
    if (index === undefined) this.#indexes.set(topic, (index = this.topics.push(topic) - 1));
    this.#spans.push(index, payload.length);
    this.#length += payload.length;
    return this.#payloads.push(payload) - 1;
  }

  forEach(visit: (topicIndex: number, payload: Payload) => void): void {
    this.#payloads.forEach((payload, at) => visit(this.#spans[2 * at]!, payload));
  }

  finish(): Parcel {
    const payloads = this.#payloads;
    const bytes =
      typeof payloads[0] === 'string'
        ? Buffer.from(payloads.join(''))
        : Buffer.concat(payloads as Buffer[], this.#length);
    if (bytes.length !== this.#length)
      payloads.forEach((text, at) => (this.#spans[2 * at + 1] = Buffer.byteLength(text)));
    return [this.topics, this.#spans, bytes];
  }
}

/** A text may be a slice that keeps the whole parcel alive: see `detached`. */
export function readTexts([, spans, bytes]: Parcel, visit: (topicIndex: number, text: string) => void): void {
  const ascii = isAscii(bytes) ? bytes.toString('latin1') : undefined;
  for (let at = 0, start = 0; at < spans.length; at += 2) {
    const end = start + spans[at + 1]!;
    visit(spans[at]!, ascii?.slice(start, end) ?? bytes.toString('utf8', start, end));
    start = end;
  }
}

/** Each payload is a view of the parcel. `index` counts the messages. */
export function readPayloads(
  [topics, spans, bytes]: Parcel,
  visit: (topic: string, payload: Buffer, index: number) => void,
): void {
  for (let at = 0, start = 0; at < spans.length; at += 2)
    visit(topics[spans[at]!]!, bytes.subarray(start, (start += spans[at + 1]!)), at / 2);
}

/** About the bytes that it takes on a socket. */
export function sizeOf([topics, spans, bytes]: Parcel): number {
  return topics.reduce((size, topic) => size + topic.length, 2 * spans.length + bytes.length);
}

/** A copy that holds no larger string alive. */
export function detached(text: string): string {
  return ` ${text}`.slice(1);
}
