import { shortKey } from '../protocol/identity.js';
import type { Method } from '../protocol/link.js';
import { Job } from './job.js';

/** The one real run behind equal concurrent calls. It is aborted only when all its callers have given up. */
class SharedJob extends Job {
  readonly #callers = new Set<Job>();
  readonly #onEnd: () => void;
  readonly #copyFor: CopyFor;

  constructor(onEnd: () => void, copyFor: CopyFor) {
    super();
    this.#onEnd = onEnd;
    this.#copyFor = copyFor;
  }

  add(caller: Job): void {
    this.#callers.add(caller);
    caller.onAbort = () => {
      // The run may be hung, so later calls start another.
      this.#onEnd();
      this.#callers.delete(caller);
      if (this.#callers.size === 0) this.abort();
    };
  }

  protected succeeded(value: unknown): void {
    this.#onEnd();
    let isFirst = true;
    for (const caller of this.#callers) {
      caller.resolve(isFirst ? value : this.#copyFor(caller, value));
      isFirst = false;
    }
  }

  protected failed(error: unknown): void {
    this.#onEnd();
    for (const caller of this.#callers) caller.reject(error);
  }
}

/** A result that this caller may change without the others noticing. */
type CopyFor = (caller: Job, value: unknown) => unknown;

/**
 * A text that is equal only for values that a method cannot tell apart. Unlike a subscription's key it keeps the order
 * of keys, since `{ a: 1, b: 1 }` and `{ b: 1, a: 1 }` are different sort orders. Throws for what it cannot see into.
 */
function spell(value: unknown, seen: Map<object, number>): string {
  if (typeof value === 'string') return JSON.stringify(value);
  if (typeof value === 'bigint') return `${value}n`;
  if (typeof value === 'number') return Object.is(value, -0) ? '-0' : String(value);
  if (typeof value === 'boolean' || value === undefined || value === null) return String(value);
  if (typeof value !== 'object') throw new TypeError('not comparable');
  if (seen.has(value)) return `#${seen.get(value)}`;
  seen.set(value, seen.size);
  const list = (items: Iterable<unknown>): string => Array.from(items, item => spell(item, seen)).join();
  const prototype = Object.getPrototypeOf(value) as object | null;
  if (prototype === Array.prototype) return `[${list(value as unknown[])}]`;
  if (prototype === Object.prototype || prototype === null) {
    return `{${list(Reflect.ownKeys(value).flatMap(key => [key, Reflect.get(value, key) as unknown]))}}`;
  }
  const type = prototype.constructor;
  if (type === Map || type === Set) return `${type.name}(${list(value as Iterable<unknown>)})`;
  if (type === Date) return `Date(${Number(value)})`;
  if (value instanceof RegExp || value instanceof URL) return `${type.name}(${JSON.stringify(String(value))})`;
  if (!ArrayBuffer.isView(value)) throw new TypeError('not comparable');
  return `${type.name}(${Buffer.from(value.buffer, value.byteOffset, value.byteLength).toString('base64')})`;
}

/** Undefined when the arguments hold a function, a symbol or a class instance; such a call runs by itself. */
function keyOfCall(method: Method, args: unknown[]): string | undefined {
  try {
    return shortKey(method.index + spell(args, new Map()));
  } catch {
    return undefined;
  }
}

export class Coalescer {
  readonly #running = new Map<string, SharedJob>();
  readonly #copyFor: CopyFor;

  constructor(copyFor: CopyFor) {
    this.#copyFor = copyFor;
  }

  /** Returns the job to run for this call, or undefined if an equal one is running and will answer it. */
  share(caller: Job, method: Method, args: unknown[]): Job | undefined {
    const key = keyOfCall(method, args);
    if (key === undefined) return caller;
    const running = this.#running.get(key);
    running?.add(caller);
    if (running) return undefined;
    const close = (): unknown => this.#running.get(key) === shared && this.#running.delete(key);
    const shared: SharedJob = new SharedJob(close, this.#copyFor);
    this.#running.set(key, shared);
    shared.add(caller);
    return shared;
  }
}
