import { codeOf } from '../../errors.js';
import type { Json } from '../json.js';
import type { Timing } from './engine.js';

/** Gets a snapshot, then every event after it. After any break it gets a new snapshot, and carries on from that. */
export interface FeedListener<Snapshot, Event> {
  /** `size` is the length of its JSON. */
  snapshot(snapshot: Snapshot, size: number): void;
  event(event: Event, size: number): void;
}

export interface Feed {
  /** Resolves after the first snapshot. If it rejects, the feed is closed. */
  readonly ready: Promise<void>;
  /** Whether the feed may be behind: it is waiting for a leader, a snapshot or the storage. */
  readonly stale: boolean;
  close(): void;
}

export interface FeedsUser {
  isStale(): boolean;
  /** Calls `number` each time that it sends the request. */
  watch(timing: Timing, number: () => number, machine: string, topic: Json): Promise<string>;
  unwatch(number: number): void;
  report(error: unknown): void;
}

interface Subscription {
  machine: string;
  topic: Json;
  listener: FeedListener<never, never>;
  /** New for each snapshot, so that events which follow an older one are ignored. */
  number: number;
  /** Set until the snapshot is in: events can overtake it. */
  early: [event: never, size: number][] | undefined;
  /** Whether a request for a snapshot is in the outbox, which repeats it by itself. */
  asking: boolean;
}

/** A peer's side of its feeds. */
export class Feeds {
  readonly #user: FeedsUser;
  readonly #open = new Set<Subscription>();
  readonly #byNumber = new Map<number, Subscription>();
  #count = 0;

  constructor(user: FeedsUser) {
    this.#user = user;
  }

  open<Snapshot, Event>(machine: string, topic: Json, listener: FeedListener<Snapshot, Event>): Feed {
    const feed: Subscription = { machine, topic, listener, number: 0, early: [], asking: false };
    const close = (): void => {
      this.#open.delete(feed);
      if (this.#byNumber.delete(feed.number)) this.#user.unwatch(feed.number);
    };
    const isStale = (): boolean => !this.#byNumber.has(feed.number) || !!feed.early || this.#user.isStale();
    this.#open.add(feed);
    const ready = this.#ask(feed, 'fresh');
    ready.catch(close);
    return {
      ready,
      get stale() {
        return isStale();
      },
      close,
    };
  }

  /** Events may have been lost, so those that follow must not be applied. */
  suspend(): void {
    this.#byNumber.clear();
  }

  reopen(): void {
    for (const feed of this.#open) if (!feed.asking) this.#askAgain(feed);
  }

  receive(text: string, labels: number[]): void {
    const events = JSON.parse(text) as never[];
    for (let index = 0; index < events.length; index++) {
      const feed = this.#byNumber.get(labels[2 * index]!);
      const size = labels[2 * index + 1]!;
      if (feed?.early) feed.early.push([events[index]!, size]);
      else feed?.listener.event(events[index]!, size);
    }
  }

  close(): void {
    this.suspend();
    this.#open.clear();
  }

  #askAgain(feed: Subscription): void {
    this.#ask(feed, 'ordered').catch((error: unknown) => {
      if (!this.#open.has(feed)) return;
      if (codeOf(error) === 'UNCONFIRMED') this.#askAgain(feed);
      else this.#user.report(error);
    });
  }

  async #ask(feed: Subscription, timing: Timing): Promise<void> {
    feed.asking = true;
    let snapshot: string;
    try {
      snapshot = await this.#user.watch(timing, () => this.#renumber(feed), feed.machine, feed.topic);
    } finally {
      feed.asking = false;
    }
    if (!this.#open.has(feed)) return this.#user.unwatch(feed.number);
    const early = feed.early ?? [];
    feed.early = undefined;
    feed.listener.snapshot(JSON.parse(snapshot) as never, snapshot.length);
    for (const [event, size] of early) if (this.#open.has(feed)) feed.listener.event(event, size);
    if (this.#open.has(feed) && !this.#byNumber.has(feed.number)) this.#askAgain(feed);
  }

  #renumber(feed: Subscription): number {
    if (this.#byNumber.delete(feed.number)) this.#user.unwatch(feed.number);
    feed.number = ++this.#count;
    feed.early = [];
    if (this.#open.has(feed)) this.#byNumber.set(feed.number, feed);
    return feed.number;
  }
}
