import type { Messages } from './brokers/connection.js';

/**
 * Messages between processes, in a form whose cost is nearly all per batch: the distinct topics; for each message,
 * its topic's index and its text's length in characters; and the texts end to end.
 */
export type Parcel = [topics: string[], spans: number[], texts: Buffer];

export class ParcelWriter {
  readonly topics: string[] = [];
  readonly #indexes = new Map<string, number>();
  readonly #spans: number[] = [];
  readonly #texts: string[] = [];

  /** Returns the number of messages before this one. */
  add(topic: string, text: string): number {
    let index = this.#indexes.get(topic);
    if (index === undefined) this.#indexes.set(topic, (index = this.topics.push(topic) - 1));
    this.#spans.push(index, text.length);
    return this.#texts.push(text) - 1;
  }

  forEach(visit: (topicIndex: number, text: string) => void): void {
    this.#texts.forEach((text, at) => visit(this.#spans[2 * at]!, text));
  }

  finish(): Parcel {
    return [this.topics, this.#spans, Buffer.from(this.#texts.join(''))];
  }
}

/** Each text is a slice that keeps the whole parcel alive: see `detached`. */
export function readParcel([, spans, bytes]: Parcel, visit: (topicIndex: number, text: string) => void): void {
  const texts = bytes.toString();
  for (let at = 0, start = 0; at < spans.length; at += 2)
    visit(spans[at]!, texts.slice(start, (start += spans[at + 1]!)));
}

export function messagesOf(parcel: Parcel): Messages {
  const messages: Messages = [];
  readParcel(parcel, (index, text) => messages.push(parcel[0][index]!, text));
  return messages;
}

/** About the bytes that it takes on a socket. */
export function sizeOf([topics, spans, bytes]: Parcel): number {
  return topics.reduce((size, topic) => size + topic.length, 2 * spans.length + bytes.length);
}

/** A copy that holds no larger string alive. */
export function detached(text: string): string {
  return ` ${text}`.slice(1);
}
