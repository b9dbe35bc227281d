import { detached } from './parcel.js';
import { decode, weightOf } from './payload.js';
import type { Message, Subscription } from './types.js';

/** Past this much of unread messages, a loop loses the older half. */
const MAX_WEIGHT = 16 * 1024 * 1024;

export type Listener = (value: unknown, topic: string) => unknown;

export interface Owner {
  remove(subscriber: Subscriber): void;
  report(error: unknown): void;
  overflowed(pattern: string): void;
}

interface Unread {
  topic: string;
  text: string;
  next?: Unread;
}

/** One subscription: its listener, and the queue behind its async iterator. */
export class Subscriber {
  readonly pattern: string;
  readonly #listener: Listener | undefined;
  readonly #owner: Owner;
  /** Messages are its own only while it is live, so that none from before its time reaches it. */
  state: 'pending' | 'live' | 'ended' = 'pending';
  /** Why it ended, unless by request. */
  failure: Error | undefined;
  #isQueueing: boolean;
  #first: Unread | undefined;
  #last: Unread | undefined;
  #weight = 0;
  #readers: (() => void)[] | undefined;

  constructor(pattern: string, listener: Listener | undefined, owner: Owner) {
    this.pattern = pattern;
    this.#listener = listener;
    this.#owner = owner;
    this.#isQueueing = !listener;
  }

  /** What the user holds. Its methods need no `this`. */
  handle(): Subscription {
    return {
      pattern: this.pattern,
      unsubscribe: async () => this.end(),
      [Symbol.asyncIterator]: () => {
        this.#isQueueing = true;
        return { next: () => this.#next(), return: () => this.#return() };
      },
    };
  }

  deliver(topic: string, text: string): void {
    if (this.state !== 'live') return;
    if (this.#isQueueing) this.#enqueue({ topic: detached(topic), text: detached(text), next: undefined });
    const listener = this.#listener;
    if (!listener) return;
    try {
      const result = listener(decode(text), topic);
      if (result instanceof Promise) result.catch(error => this.#owner.report(error));
    } catch (error) {
      this.#owner.report(error);
    }
  }

  end(failure?: Error): void {
    if (this.state === 'ended') return;
    this.state = 'ended';
    this.failure = failure;
    this.#owner.remove(this);
    this.#wake();
  }

  #enqueue(message: Unread): void {
    if (this.#last) this.#last.next = message;
    else this.#first = message;
    this.#last = message;
    this.#weight += weightOf(message.topic, message.text);
    if (this.#weight > MAX_WEIGHT && this.#first !== message) {
      while (this.#weight > MAX_WEIGHT / 2 && this.#first !== message) this.#take();
      this.#owner.overflowed(this.pattern);
    }
    this.#wake();
  }

  #take(): Unread {
    const message = this.#first!;
    this.#first = message.next;
    if (!this.#first) this.#last = undefined;
    this.#weight -= weightOf(message.topic, message.text);
    return message;
  }

  #wake(): void {
    const readers = this.#readers;
    this.#readers = undefined;
    if (readers) for (const wake of readers) wake();
  }

  async #next(): Promise<IteratorResult<Message, undefined>> {
    while (!this.#first) {
      if (this.failure) throw this.failure;
      if (this.state === 'ended') return { done: true, value: undefined };
      await new Promise<void>(resolve => (this.#readers ??= []).push(resolve));
    }
    const { topic, text } = this.#take();
    return { done: false, value: { topic, value: decode(text) } };
  }

  async #return(): Promise<IteratorResult<Message, undefined>> {
    this.#first = this.#last = undefined;
    this.end();
    return { done: true, value: undefined };
  }
}
