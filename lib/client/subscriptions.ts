import { AsyncResource } from 'node:async_hooks';
import { ClusterError } from '../errors.js';
import { keyOf } from '../protocol/canonical.js';
import type { Codec } from '../protocol/codec.js';
import type { Encoded } from '../protocol/encoded.js';
import type { Link, Method } from '../protocol/link.js';
import { countdown } from '../time.js';
import type { Site } from './call_errors.js';
import { follow } from './guard.js';
import type { Settings } from './options.js';

type Receive = (value: unknown) => unknown;

/** One listener. It is called in the async context in which it subscribed. */
class Listener extends AsyncResource {
  readonly receive: Receive;
  /** Set for a mirror, which `unSubscribe` leaves alone. */
  readonly onEnd: ((error: unknown) => void) | undefined;
  isActive = true;
  hasValue = false;

  constructor(receive: Receive, onEnd: ((error: unknown) => void) | undefined) {
    super('cluster-baton:listener');
    this.receive = receive;
    this.onEnd = onEnd;
  }
}

interface Entry {
  readonly id: number;
  readonly key: string;
  readonly method: Method;
  /** [key, registration], as it was at `subscribe`. */
  readonly subject: Encoded;
  /** Replaced rather than changed when one leaves, so that a delivery in progress is not disturbed. */
  listeners: Listener[];
  /** Whether the current leader has it. */
  isSent: boolean;
  hasValue: boolean;
  value: unknown;
  turn: number;
  cancelTimeout: (() => void) | undefined;
}

/** What one client subscribes to. It is sent again to each new leader. */
export class Subscriptions {
  readonly #settings: Settings;
  readonly #codec: Codec;
  readonly #site: Site;
  readonly #report: (error: unknown) => void;
  readonly #byId = new Map<number, Entry>();
  /** A key has one entry for each subscribe method that was given it. */
  readonly #byKey = new Map<string, Entry[]>();
  #link: Link | undefined;
  #lastId = 0;

  constructor(settings: Settings, codec: Codec, site: Site, report: (error: unknown) => void) {
    this.#settings = settings;
    this.#codec = codec;
    this.#site = site;
    this.#report = report;
  }

  keyOf(registration: unknown): string {
    return String((this.#settings.formatKey ?? keyOf)(registration));
  }

  /** Returns what removes this listener. Throws if the registration cannot be sent. */
  add(method: Method, registration: unknown, receive: Receive, onEnd?: (error: unknown) => void): () => void {
    const key = this.keyOf(registration);
    const entry = this.#byKey.get(key)?.find(entry => entry.method === method) ?? this.#open(method, key, registration);
    const listener = new Listener(receive, onEnd);
    entry.listeners.push(listener);
    if (entry.hasValue) queueMicrotask(() => listener.hasValue || this.#deliver(listener, entry.value));
    this.#send(entry);
    return () => this.#remove(entry, [listener]);
  }

  /** Without `receive`, all of the user's listeners for that registration. */
  remove(registration: unknown, receive: unknown): void {
    for (const entry of this.#byKey.get(this.keyOf(registration)) ?? []) {
      const own = entry.listeners.filter(listener => !listener.onEnd && (!receive || listener.receive === receive));
      this.#remove(entry, receive ? own.slice(-1) : own);
    }
  }

  /** Sends every subscription to a new leader, or with undefined, holds them until there is one. */
  attach(link: Link | undefined): void {
    this.#link = link;
    for (const entry of this.#byId.values()) entry.isSent = false;
    for (const entry of this.#byId.values()) this.#send(entry);
  }

  push(id: number, value: unknown): void {
    const entry = this.#byId.get(id);
    if (entry === undefined) return;
    entry.cancelTimeout?.();
    entry.cancelTimeout = undefined;
    const { listeners } = entry;
    if (!this.#settings.isBroadcast) return this.#deliver(listeners[entry.turn++ % listeners.length]!, value);
    if (entry.method.replay) {
      entry.hasValue = true;
      entry.value = value;
    }
    for (let i = 0, count = listeners.length; i < count; i++) this.#deliver(listeners[i]!, value);
  }

  /** The real client refused it. It is tried again at the next `subscribe` for that key, or the next leader. */
  dropped(id: number, error: unknown): void {
    const entry = this.#byId.get(id);
    if (!entry) return;
    entry.isSent = false;
    const waitingMirrors = entry.listeners.filter(listener => listener.onEnd && !listener.hasValue);
    if (waitingMirrors.length < entry.listeners.length) this.#report(error);
    for (const listener of entry.listeners) listener.onEnd?.(error);
  }

  close(error: unknown): void {
    this.#link = undefined;
    for (const entry of this.#byId.values()) {
      for (const listener of entry.listeners) listener.onEnd?.(error);
      this.#remove(entry, entry.listeners);
    }
  }

  timeoutError(key: string, ms: number): Error {
    return new ClusterError('SUBSCRIBE_TIMEOUT', `subscribe timeout for ${key}: no value in ${ms}ms`, this.#site);
  }

  #open(method: Method, key: string, registration: unknown): Entry {
    const subject = this.#codec.encode([key, registration], true).keep();
    const { subscribeTimeout: ms } = this.#settings;
    const entry: Entry = {
      id: ++this.#lastId,
      key,
      method,
      subject,
      listeners: [],
      isSent: false,
      hasValue: false,
      value: undefined,
      turn: 0,
      cancelTimeout: ms ? countdown(ms, () => this.#report(this.timeoutError(key, ms))) : undefined,
    };
    this.#byId.set(entry.id, entry);
    this.#byKey.set(key, [...(this.#byKey.get(key) ?? []), entry]);
    return entry;
  }

  #send(entry: Entry): void {
    if (entry.isSent || !this.#link) return;
    entry.isSent = true;
    this.#link.subscribe(entry.id, entry.method, entry.subject);
  }

  #remove(entry: Entry, leaving: Listener[]): void {
    for (const listener of leaving) listener.isActive = false;
    entry.listeners = entry.listeners.filter(listener => listener.isActive);
    if (entry.listeners.length > 0 || !this.#byId.delete(entry.id)) return;
    const others = this.#byKey.get(entry.key)!.filter(other => other !== entry);
    if (others.length > 0) this.#byKey.set(entry.key, others);
    else this.#byKey.delete(entry.key);
    entry.cancelTimeout?.();
    if (entry.isSent) this.#link?.unsubscribe(entry.id);
  }

  #deliver(listener: Listener, value: unknown): void {
    if (!listener.isActive) return;
    listener.hasValue = true;
    try {
      follow(listener.runInAsyncScope(listener.receive, undefined, value), this.#report);
    } catch (error) {
      this.#report(error);
    }
  }
}
