import { ClusterError } from '../errors.js';
import { keyOf } from '../protocol/canonical.js';
import type { Codec } from '../protocol/codec.js';
import type { Encoded } from '../protocol/encoded.js';
import { shortKey } from '../protocol/identity.js';
import type { Link, Method } from '../protocol/link.js';
import { countdown } from '../time.js';
import type { Site } from './call_errors.js';
import { follow } from './guard.js';
import { Listener, Listeners, type Receive } from './listeners.js';
import type { Settings } from './options.js';

interface Entry {
  readonly id: number;
  readonly key: string;
  readonly method: Method;
  /** [key, registration], as it was at `subscribe`. */
  readonly subject: Encoded;
  readonly listeners: Listeners;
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
    return shortKey(String((this.#settings.formatKey ?? keyOf)(registration)));
  }

  /** Returns what removes this listener. Throws if the registration cannot be sent. */
  add(method: Method, registration: unknown, receive: Receive, onEnd?: (error: unknown) => void): () => void {
    const key = this.keyOf(registration);
    const entry = this.#byKey.get(key)?.find(entry => entry.method === method) ?? this.#open(method, key, registration);
    const listener = new Listener(receive, onEnd);
    entry.listeners.add(listener);
    if (entry.hasValue) queueMicrotask(() => listener.hasValue || this.#deliver(listener, entry.value));
    this.#send(entry);
    return () => this.#remove(entry, [listener]);
  }

  /** Without `receive`, all of the user's listeners for that registration. */
  remove(registration: unknown, receive: unknown): void {
    for (const entry of this.#byKey.get(this.keyOf(registration)) ?? []) {
      const chosen = receive ? [entry.listeners.find(receive)] : entry.listeners.list;
      this.#remove(
        entry,
        chosen.filter((listener): listener is Listener => listener !== undefined && !listener.onEnd),
      );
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
    const listeners = entry.listeners.list;
    if (!this.#settings.isBroadcast) return this.#deliver(listeners[entry.turn++ % listeners.length]!, value);
    if (entry.method.replay) {
      entry.hasValue = true;
      entry.value = value;
    }
    for (const listener of listeners) this.#deliver(listener, value);
  }

  /** The real client refused it. It is tried again at the next `subscribe` for that key, or the next leader. */
  dropped(id: number, error: unknown): void {
    const entry = this.#byId.get(id);
    if (!entry) return;
    entry.isSent = false;
    const { list } = entry.listeners;
    // A mirror that has no value yet rejects instead.
    if (list.some(listener => !listener.onEnd || listener.hasValue)) this.#report(error);
    for (const listener of list) listener.onEnd?.(error);
  }

  /** Tells the leader to push no more. What it has pushed already can still be delivered. */
  leave(): void {
    for (const { id, isSent } of this.#byId.values()) if (isSent) this.#link?.unsubscribe(id);
    this.#link = undefined;
  }

  close(error: unknown): void {
    this.#link = undefined;
    for (const entry of this.#byId.values()) {
      for (const listener of entry.listeners.list) listener.onEnd?.(error);
      this.#remove(entry, entry.listeners.list);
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
      listeners: new Listeners(),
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

  #remove(entry: Entry, leaving: readonly Listener[]): void {
    for (const listener of leaving.toReversed()) entry.listeners.delete(listener);
    if (entry.listeners.size > 0 || !this.#byId.delete(entry.id)) return;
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
