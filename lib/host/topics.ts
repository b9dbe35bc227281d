import type { Codec } from '../protocol/codec.js';
import type { Encoded } from '../protocol/encoded.js';
import { shortKey } from '../protocol/identity.js';
import type { Method } from '../protocol/link.js';
import type { Step, Turns } from './turns.js';

/** One client's interest in one topic. */
export interface Subscriber {
  /** Returns false if the subscriber has fallen too far behind to be sent it. */
  push(value: Encoded): boolean;
  /** A value was skipped. */
  missed(): void;
  fail(error: unknown): void;
  /** The real client refused the subscription, which is now gone. */
  dropped(error: unknown): void;
}

/** One subscription of the real client. */
export interface Topic {
  readonly key: string;
  readonly method: Method;
  readonly registration: unknown;
  readonly listener: (value: unknown) => void;
  readonly subscribers: Set<Subscriber>;
  last: Encoded | undefined;
}

export interface Upstream {
  subscribe(topic: Topic, onFailure: (error: unknown) => void): Step;
  /** Undefined if the real client has no way to. */
  unsubscribe(topic: Topic): Step | undefined;
}

/** The subscription table: one real subscription for each key, however many clients want it. */
export class Topics {
  readonly #topics = new Map<string, Topic>();
  readonly #upstream: Upstream;
  readonly #turns: Turns;
  readonly #codec: Codec;
  readonly #isBroadcast: boolean;
  /** Topics whose last value still shares its memory with other values. */
  readonly #unkept = new Set<Topic>();

  constructor(upstream: Upstream, turns: Turns, codec: Codec, isBroadcast: boolean) {
    this.#upstream = upstream;
    this.#turns = turns;
    this.#codec = codec;
    this.#isBroadcast = isBroadcast;
  }

  get size(): number {
    return this.#topics.size;
  }

  /** The topic for a registration. It starts with its first `add`. */
  find(method: Method, key: string, registration: unknown): Topic {
    key = `${method.index} ${shortKey(key)}`;
    const known = this.#topics.get(key);
    if (known) return known;
    const listener = (value: unknown): void => this.#push(topic, value);
    const topic: Topic = { key, method, registration, listener, subscribers: new Set(), last: undefined };
    return topic;
  }

  add(topic: Topic, subscriber: Subscriber): void {
    topic.subscribers.add(subscriber);
    if (topic.last) this.#offer(subscriber, topic.last);
    if (this.#topics.has(topic.key)) return;
    this.#topics.set(topic.key, topic);
    this.#turns.take(
      topic.key,
      this.#upstream.subscribe(topic, error => this.#drop(topic, error)),
    );
  }

  remove(topic: Topic, subscriber: Subscriber): void {
    if (!topic.subscribers.delete(subscriber) || topic.subscribers.size > 0) return;
    const unsubscribe = this.#upstream.unsubscribe(topic);
    if (!unsubscribe) return;
    this.#forget(topic);
    this.#turns.take(topic.key, unsubscribe);
  }

  #forget(topic: Topic): void {
    if (this.#topics.get(topic.key) === topic) this.#topics.delete(topic.key);
    topic.last = undefined;
  }

  #drop(topic: Topic, error: unknown): void {
    this.#forget(topic);
    for (const subscriber of topic.subscribers) subscriber.dropped(error);
    topic.subscribers.clear();
  }

  #push(topic: Topic, value: unknown): void {
    const { subscribers } = topic;
    if (subscribers.size === 0 && this.#topics.get(topic.key) !== topic) return;
    let encoded: Encoded;
    try {
      encoded = this.#codec.encode(this.#codec.wrap(value));
    } catch (error) {
      topic.last = undefined;
      for (const subscriber of subscribers) subscriber.fail(error);
      return;
    }
    if (!this.#isBroadcast) return this.#pushToOne(subscribers, encoded);
    if (topic.method.replay) this.#remember(topic, encoded);
    for (const subscriber of subscribers) this.#offer(subscriber, encoded);
  }

  #offer(subscriber: Subscriber, value: Encoded): void {
    if (!subscriber.push(value)) subscriber.missed();
  }

  /** Takes turns, passing over those that are behind. */
  #pushToOne(subscribers: Set<Subscriber>, value: Encoded): void {
    for (const subscriber of subscribers) {
      if (!subscriber.push(value)) continue;
      subscribers.delete(subscriber);
      subscribers.add(subscriber);
      return;
    }
    for (const subscriber of subscribers) subscriber.missed();
  }

  #remember(topic: Topic, value: Encoded): void {
    topic.last = value;
    if (this.#unkept.size === 0) process.nextTick(() => this.#keepLastValues());
    this.#unkept.add(topic);
  }

  #keepLastValues(): void {
    for (const topic of this.#unkept) topic.last?.keep();
    this.#unkept.clear();
  }
}
