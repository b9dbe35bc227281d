import { guarded } from '../state/guard.js';

type Listener = (...args: never) => unknown;

/** The part of Node's EventEmitter that a page needs. */
export class Emitter<Events extends Record<keyof Events, unknown[]>> {
  readonly #listeners = new Map<keyof Events, readonly Listener[]>();

  on<Name extends keyof Events>(name: Name, listener: (...args: Events[Name]) => unknown): this {
    this.#listeners.set(name, [...this.listeners(name), listener]);
    return this;
  }

  off<Name extends keyof Events>(name: Name, listener: (...args: Events[Name]) => unknown): this {
    const others = this.listeners(name).filter(other => other !== listener);
    this.#listeners.set(name, others);
    return this;
  }

  protected listeners<Name extends keyof Events>(name: Name): readonly ((...args: Events[Name]) => unknown)[] {
    return (this.#listeners.get(name) ?? []) as ((...args: Events[Name]) => unknown)[];
  }

  protected emit<Name extends keyof Events>(name: Name, ...args: Events[Name]): void {
    for (const listener of this.listeners(name)) guarded(listener, ...args);
  }
}
