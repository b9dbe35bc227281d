import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { ClusterError } from '../errors.js';
import cluster from '../index.js';
import { labelOf } from './address.js';
import type { Address } from './address.js';
import { Hub } from './hub.js';
import type { Offline, Push } from './hub.js';
import { Outbox } from './outbox.js';
import { readTexts } from './parcel.js';
import { Subscriber } from './subscription.js';
import type { Listener, Owner } from './subscription.js';
import { TopicTrie } from './trie.js';
import type { BusEvents, BusOptions, Subscription } from './types.js';

const PING_MS = 5000;
const RECOVERY_RETRY_MS = 50;

type Emit = <Name extends keyof BusEvents>(name: Name, ...args: BusEvents[Name]) => void;

type HubClient = cluster.Client<
  object,
  Pick<Hub, 'greet' | 'confirm' | 'send' | 'subscribe'> & {
    reached(id: string, mark: number): Promise<void>;
    unSubscribe: Hub['subscribe'];
  }
>;

function connect(address: Address, { timeout: _timeout, pingInterval = PING_MS, ...options }: BusOptions): HubClient {
  // The arguments decide who meets whom, and without a broker there is nobody to ping.
  const interval = 'host' in address ? pingInterval : PING_MS;
  return cluster(Hub, {
    ...options,
    ...(address.kind === 'spm' && { singleMode: true }),
    name: `bus:${labelOf(address)}`,
    autoGenerate: false,
  })
    .delegate('subscribe', 'subscribe', { replay: false })
    .delegate('unSubscribe', 'unSubscribe')
    .delegate('greet', 'invoke', { idempotent: true })
    .delegate('confirm', 'invoke', { idempotent: true })
    .delegate('send', 'invoke')
    .delegate('reached', 'invoke', { callback: false })
    .delegate('close', 'close')
    .create(address, interval);
}

/** A `PubSub` from one `open` to its `close`. The core restores its registrations with each new leader. */
export class Member {
  readonly #id = randomUUID();
  readonly #client: HubClient;
  readonly #timeout: number;
  readonly #emit: Emit;
  readonly #outbox: Outbox;
  readonly #routes = new TopicTrie<Set<Subscriber>>();
  readonly #subscribers = new Set<Subscriber>();
  readonly #owner: Owner = {
    remove: subscriber => this.#remove(subscriber),
    report: error => this.#emit('error', error),
    overflowed: pattern => this.#emit('gap', { reason: 'slow', pattern }),
  };
  readonly #onPush = (push: Push): void => (this.#held ? void this.#held.push(push) : this.#receive(push));
  /** A new leader's pushes, until the subscriptions are confirmed and `gap` has gone before them. */
  #held: Push[] | undefined;
  #isClosed = false;

  constructor(address: Address, options: BusOptions, emit: Emit) {
    this.#timeout = options.timeout ?? 30_000;
    this.#emit = emit;
    this.#client = connect(address, options);
    this.#outbox = new Outbox(
      {
        send: (parcel, timeout) => cluster.withOptions(this.#client, { timeout }).send(this.#id, parcel),
        confirm: (subscribers, timeout) => this.#confirm(subscribers, timeout),
      },
      this.#timeout,
    );
  }

  async open(): Promise<void> {
    const client = this.#client;
    // A failure to open is the caller's to see, once.
    const ignore = (): void => {};
    client.on('error', ignore);
    const deadline = performance.now() + this.#timeout;
    await client.ready();
    for (let outcome; (outcome = await cluster.withOptions(client, { timeout: this.#timeout }).greet());) {
      if (performance.now() > deadline) throw new ClusterError('BROKER_UNAVAILABLE', outcome.offline);
    }
    client.off('error', ignore);
    client.on('error', error => this.#emit('error', error));
    client.on('cluster:gap', () => this.#gap('slow'));
    client.on('cluster:leader', () => void this.#recover());
    client.subscribe([this.#id], this.#onPush);
  }

  publish(topic: string, text: string): Promise<void> {
    return this.#outbox.publish(topic, text);
  }

  async subscribe(pattern: string, listener: Listener | undefined): Promise<Subscription> {
    const subscriber = new Subscriber(pattern, listener, this.#owner);
    if (!this.#routes.get(pattern)) {
      this.#routes.set(pattern, new Set());
      this.#client.subscribe([this.#id, pattern], this.#onPush);
    }
    this.#routes.get(pattern)!.add(subscriber);
    this.#subscribers.add(subscriber);
    try {
      await this.#outbox.confirm(subscriber);
      if (subscriber.failure) throw subscriber.failure;
    } catch (error) {
      subscriber.end();
      throw error;
    }
    return subscriber.handle();
  }

  async close(): Promise<void> {
    await this.#outbox.close();
    this.#isClosed = true;
    for (const subscriber of this.#subscribers) subscriber.end();
    await cluster.close(this.#client);
  }

  #remove(subscriber: Subscriber): void {
    const { pattern } = subscriber;
    const others = this.#routes.get(pattern)!;
    others.delete(subscriber);
    this.#subscribers.delete(subscriber);
    if (others.size > 0) return;
    this.#routes.delete(pattern);
    if (!this.#isClosed) this.#client.unSubscribe([this.#id, pattern], this.#onPush);
  }

  /** The subscribers go live here, before the outbox sends what was published after them. */
  async #confirm(subscribers: Subscriber[], timeout: number): Promise<Offline | undefined> {
    const patterns = subscribers.map(subscriber => subscriber.pattern);
    const outcome = await cluster.withOptions(this.#client, { timeout }).confirm(this.#id, patterns);
    if ('offline' in outcome) return outcome;
    const held = this.#held;
    this.#held = undefined;
    if (held) this.#gap('leader');
    for (const push of held ?? []) this.#receive(push);
    for (const [pattern, reason] of outcome) this.#refuse(pattern, reason);
    for (const subscriber of subscribers) if (subscriber.state === 'pending') subscriber.state = 'live';
    return undefined;
  }

  async #recover(): Promise<void> {
    if (this.#held || this.#subscribers.size === 0) return;
    const held = (this.#held = []);
    while (this.#held === held && !this.#isClosed) {
      // Whatever went wrong, there is a leader to come or a broker to wait for.
      await this.#confirm([], this.#timeout).catch(() => sleep(RECOVERY_RETRY_MS));
    }
  }

  #receive(push: Push): void {
    if (Array.isArray(push)) {
      const [topics] = push;
      const matches = topics.map(topic => this.#routes.match(topic));
      readTexts(push, (index, text) => {
        for (const subscribers of matches[index]!) {
          for (const subscriber of subscribers) subscriber.deliver(topics[index]!, text);
        }
      });
    } else if (push.is === 'restored') this.#gap('broker');
    // A receipt that is lost with its leader is of no use to the next.
    else if (push.is === 'mark') this.#client.reached(this.#id, push.mark).catch(() => {});
    else if (push.is === 'down') this.#emit('disconnect', new ClusterError('BROKER_LOST', push.message));
    else this.#refuse(push.pattern, push.reason);
  }

  #gap(reason: BusEvents['gap'][0]['reason']): void {
    for (const { state } of this.#subscribers) if (state === 'live') return this.#emit('gap', { reason });
  }

  #refuse(pattern: string, reason: string): void {
    const error = new ClusterError('BROKER_REFUSED', `cannot subscribe to ${JSON.stringify(pattern)}: ${reason}`);
    const subscribers = [...(this.#routes.get(pattern) ?? [])];
    const wasLive = subscribers.some(({ state }) => state === 'live');
    for (const subscriber of subscribers) subscriber.end(error);
    if (wasLive) this.#emit('error', error);
  }
}
