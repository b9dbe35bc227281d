import type { Codec } from '../protocol/codec.js';
import type { Encoded } from '../protocol/encoded.js';
import type { Inbox, Link, Method, Request } from '../protocol/link.js';
import { detached } from '../time.js';
import type { Attachment, Peer } from './attachment.js';
import type { Host } from './host.js';

/** Joins a client to a host in its own process. Calls pass by reference; pushes are copied, as for a follower. */
export class LocalLink implements Link, Peer {
  readonly isLocal = true;
  readonly limit = Infinity;
  readonly queued = 0;
  readonly follower = undefined;
  readonly congested = false;
  readonly #host: Host;
  readonly #inbox: Inbox;
  readonly #codec: Codec;
  readonly #attachment: Attachment;
  /** Pushes that are not delivered yet, and the events that came after them. */
  #pushes: ([id: number, value: Encoded] | (() => void))[] = [];

  /** `codec` is the client's, which in single mode may not be the host's. */
  constructor(host: Host, inbox: Inbox, codec: Codec) {
    this.#host = host;
    this.#inbox = inbox;
    this.#codec = codec;
    this.#attachment = host.attach(this);
  }

  /** Tells the client when the real client has started. */
  start(): void {
    this.#host.whenStarted(error => {
      if (!this.#host.attachments.has(this.#attachment)) return;
      if (error) this.#inbox.notReady(error);
      else this.#inbox.ready();
    });
  }

  close(): void {
    this.#attachment.detach();
  }

  call({ kind, id, method: { name }, args, carrier, left }: Request): void {
    const deadline = left === Infinity ? 0 : performance.now() + left;
    const method = this.#host.methodNamed(name);
    this.#attachment.call({ kind, id, method, name, args: args!, carrier, deadline, credit: 0 });
  }

  cancel(id: number): void {
    this.#attachment.cancel(id);
  }

  /** Items are taken one for each read, since a generator may reuse what it yields. */
  pull(id: number, _cost: number, reads: number): boolean {
    this.#attachment.credit(id, reads);
    return true;
  }

  subscribe(id: number, method: Method, subject: Encoded): void {
    const [key, registration] = this.#codec.decode(subject) as [string, unknown];
    this.#attachment.subscribe(id, method.name, key, registration);
  }

  unsubscribe(id: number): void {
    this.#attachment.unsubscribe(id);
  }

  listen(): void {}

  resolve(id: number, value: unknown): void {
    this.#inbox.resolve(id, value);
  }

  reject(id: number, error: unknown): void {
    if (id === 0) detached(() => this.#inbox.error(error));
    else this.#inbox.reject(id, error);
  }

  item(id: number, value: unknown): number {
    this.#inbox.item(id, value, 0);
    return 1;
  }

  /** A microtask is late enough to be outside `subscribe`, and early enough to precede the result of a call. */
  push(id: number, value: Encoded): void {
    if (this.#pushes.push([id, value]) === 1) void Promise.resolve().then(() => this.#deliverPushes());
  }

  dropped(id: number, error: unknown): void {
    queueMicrotask(() => this.#inbox.dropped(id, error));
  }

  hears(): boolean {
    return true;
  }

  event(name: string | symbol, args: unknown[]): void {
    // It may be emitted during one client's call, and is heard by all.
    const emit = (): void => detached(() => this.#inbox.event(name, args));
    if (this.#pushes.length === 0) emit();
    else this.#pushes.push(emit);
  }

  gap(): void {}

  leaving(): void {
    this.#inbox.leaving(Infinity);
  }

  #deliverPushes(): void {
    const pushes = this.#pushes;
    const { codec } = this.#host;
    this.#pushes = [];
    for (const push of pushes) {
      try {
        if (typeof push === 'function') push();
        else this.#inbox.push(push[0], codec.unwrap(codec.decode(push[1])));
      } catch (error) {
        this.#inbox.error(error);
      }
    }
  }
}
