import { codeOf } from '../../errors.js';
import type { Operation } from './operations.js';

/** The ways to write to a tree that are the same in Node and in a browser. */
export abstract class TreeWrites {
  abstract batch(operations: readonly Operation[]): Promise<void>;

  protected abstract one(operation: Operation): Promise<void>;

  /** Sets one property of an object. Null deletes the property, and an object emptied that way is removed. */
  put(key: string, property: string, value: unknown): Promise<void> {
    return this.one(['put', key, property, value]);
  }

  /** A negative index counts from after the end: -1 appends, and -2 is the last item. */
  splice(key: string, index: number, count: number, ...items: unknown[]): Promise<void> {
    return this.one(['splice', key, index, count, ...items]);
  }

  removeFirst(key: string, value: unknown): Promise<void> {
    return this.one(['removeFirst', key, value]);
  }

  removeAll(key: string, value: unknown): Promise<void> {
    return this.one(['removeAll', key, value]);
  }

  /** Removes one key, and leaves those below it. */
  remove(key: string): Promise<void> {
    return this.one(['remove', key]);
  }

  removeTree(key: string): Promise<void> {
    return this.one(['removeTree', key]);
  }

  /** Sets the key only if it holds `expected`. Undefined stands for an absent key, on either side. */
  async compareAndSet(key: string, expected: unknown, value: unknown): Promise<boolean> {
    try {
      await this.batch([['check', key, expected], value === undefined ? ['remove', key] : ['set', key, value]]);
      return true;
    } catch (error) {
      if (codeOf(error) === 'CHECK_FAILED') return false;
      throw error;
    }
  }
}
