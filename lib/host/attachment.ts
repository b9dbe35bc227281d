import { ClusterError } from '../errors.js';
import type { Encoded } from '../protocol/encoded.js';
import { IdTable } from '../protocol/id_table.js';
import type { FollowerStatus, Method } from '../protocol/link.js';
import { type CallKind, Kind } from '../protocol/messages.js';
import type { Host } from './host.js';
import { Job } from './job.js';
import { Pump } from './pump.js';
import type { Subscriber, Topic } from './topics.js';

/** A client as its host sees it, in this process or another. Only `item` may throw. */
export interface Peer {
  /** Undefined for a client in the host's own process, which is given values by reference. */
  readonly follower: (() => Omit<FollowerStatus, 'subscriptions' | 'callsInFlight'>) | undefined;
  /** It has fallen behind: pushes and events are skipped until `Attachment.catchUp`. */
  readonly congested: boolean;
  resolve(id: number, value: unknown): void;
  /** With id 0, the failure belongs to no call. */
  reject(id: number, error: unknown): void;
  /** Returns what the item cost of its stream's credit. */
  item(id: number, value: unknown): number;
  push(id: number, value: Encoded): void;
  dropped(id: number, error: unknown): void;
  hears(event: string | symbol): boolean;
  event(name: string | symbol, args: unknown[]): void;
  gap(): void;
  leaving(): void;
}

/** A call as a host takes it. */
export interface Order {
  kind: CallKind;
  id: number;
  /** Undefined when the host has not delegated `name`. */
  method: Method | undefined;
  name: string;
  args: unknown[];
  carrier: unknown;
  /** When the caller gives up, by `performance.now()`, or 0. */
  deadline: number;
  /** A stream's first credit. */
  credit: number;
}

export class CallJob extends Job {
  readonly owner: Attachment;
  readonly id: number;
  readonly deadline: number;
  pump: Pump | undefined;

  constructor(owner: Attachment, id: number, deadline: number) {
    super();
    this.owner = owner;
    this.id = id;
    this.deadline = deadline;
  }

  protected succeeded(value: unknown): void {
    this.owner.jobs.take(this.id);
    this.owner.peer.resolve(this.id, value);
  }

  protected failed(error: unknown): void {
    this.owner.jobs.take(this.id);
    this.owner.peer.reject(this.id, error);
  }
}

/** A one-way call belongs to the host, since it goes on after its caller has left. */
class OnewayJob extends Job {
  readonly #host: Host;
  readonly #peer: Peer;

  constructor(host: Host, peer: Peer) {
    super();
    this.#host = host;
    this.#peer = peer;
    host.oneways++;
  }

  protected succeeded(): void {
    this.#host.oneways--;
  }

  protected failed(error: unknown): void {
    this.#host.oneways--;
    this.#peer.reject(0, error);
  }
}

class Subscription implements Subscriber {
  readonly owner: Attachment;
  readonly id: number;
  readonly topic: Topic;

  constructor(owner: Attachment, id: number, topic: Topic) {
    this.owner = owner;
    this.id = id;
    this.topic = topic;
  }

  push(value: Encoded): boolean {
    const { peer } = this.owner;
    if (peer.congested) return false;
    peer.push(this.id, value);
    return true;
  }

  missed(): void {
    this.owner.hasGap = true;
    this.owner.behind.add(this);
  }

  fail(error: unknown): void {
    if (this.owner.peer.congested) this.missed();
    else this.owner.peer.reject(0, error);
  }

  dropped(error: unknown): void {
    this.owner.subscriptions.delete(this.id);
    this.owner.peer.dropped(this.id, error);
  }
}

/** Everything that one client has going on a host. */
export class Attachment {
  readonly peer: Peer;
  readonly jobs = new IdTable<CallJob>();
  readonly subscriptions = new Map<number, Subscription>();
  /** Subscriptions that are owed their latest value. */
  readonly behind = new Set<Subscription>();
  hasGap = false;
  readonly #host: Host;

  constructor(host: Host, peer: Peer) {
    this.#host = host;
    this.peer = peer;
  }

  call(order: Order): void {
    const { kind, id } = order;
    if (kind === Kind.Status) return this.peer.resolve(id, this.#host.status());
    if (kind === Kind.Oneway) return this.#host.run(order, new OnewayJob(this.#host, this.peer));
    const job = new CallJob(this, id, order.deadline);
    this.jobs.add(job);
    if (kind === Kind.Stream) job.pump = new Pump(job, order.credit, item => this.peer.item(id, item));
    this.#host.run(order, job, job.pump);
  }

  cancel(id: number): void {
    this.jobs.take(id)?.abort();
  }

  cancelAll(): void {
    for (const { id } of this.jobs.all()) this.cancel(id);
  }

  credit(id: number, amount: number): void {
    this.jobs.get(id)?.pump?.grant(amount);
  }

  subscribe(id: number, name: string, key: string, registration: unknown): void {
    const method = this.#host.methodNamed(name);
    if (method?.kind !== 'subscribe') return this.peer.dropped(id, this.#host.notDelegated(name, 'a subscription'));
    if (this.subscriptions.has(id)) throw new ClusterError('BAD_PACKET', 'a subscription id was used twice');
    const subscription = new Subscription(this, id, this.#host.topics.find(method, key, registration));
    this.subscriptions.set(id, subscription);
    this.#host.topics.add(subscription.topic, subscription);
  }

  unsubscribe(id: number): void {
    const subscription = this.subscriptions.get(id);
    if (!subscription) return;
    this.subscriptions.delete(id);
    this.behind.delete(subscription);
    this.#host.topics.remove(subscription.topic, subscription);
  }

  event(name: string | symbol, args: unknown[]): void {
    if (!this.peer.hears(name)) return;
    if (this.peer.congested) this.hasGap = true;
    else this.peer.event(name, args);
  }

  /** The peer has read its backlog: tell it of what it missed, and send the latest values. */
  catchUp(): void {
    if (this.hasGap) this.peer.gap();
    this.hasGap = false;
    for (const subscription of this.behind) {
      const { last } = subscription.topic;
      if (last && !subscription.push(last)) return;
      this.behind.delete(subscription);
    }
  }

  /** The client has gone: its calls are aborted and its subscriptions given up. */
  detach(): void {
    this.#host.attachments.delete(this);
    this.cancelAll();
    for (const id of this.subscriptions.keys()) this.unsubscribe(id);
  }
}
