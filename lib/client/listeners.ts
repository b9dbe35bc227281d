import { AsyncResource } from 'node:async_hooks';

export type Receive = (value: unknown) => unknown;

/** One listener of a subscription. It is called in the async context in which it subscribed. */
export class Listener extends AsyncResource {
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

/** The listeners of one subscription, in the order in which they came. Adding or removing one takes constant time. */
export class Listeners {
  readonly #all = new Set<Listener>();
  readonly #byFunction = new Map<unknown, Listener[]>();
  #list: Listener[] | undefined;

  get size(): number {
    return this.#all.size;
  }

  /** A list that later changes leave alone, so that a delivery in progress is not disturbed. */
  get list(): readonly Listener[] {
    return (this.#list ??= [...this.#all]);
  }

  add(listener: Listener): void {
    this.#all.add(listener);
    this.#list = undefined;
    const same = this.#byFunction.get(listener.receive);
    if (same) same.push(listener);
    else this.#byFunction.set(listener.receive, [listener]);
  }

  /** The latest one that was added with this function. */
  find(receive: unknown): Listener | undefined {
    return this.#byFunction.get(receive)?.at(-1);
  }

  delete(listener: Listener): void {
    if (!this.#all.delete(listener)) return;
    listener.isActive = false;
    this.#list = undefined;
    const same = this.#byFunction.get(listener.receive)!;
    same.splice(same.lastIndexOf(listener), 1);
    if (same.length === 0) this.#byFunction.delete(listener.receive);
  }
}
