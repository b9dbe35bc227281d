import { guarded } from '../guard.js';
import { deepEqual, deepFreeze, type Json } from '../json.js';
import { TreeData } from './data.js';
import type { TreeChange, TreeEntry } from './operations.js';

export function sortEntries<Entry extends [string, unknown]>(entries: Entry[]): Entry[] {
  return entries.sort(([a], [b]) => (a < b ? -1 : 1));
}

/** A local copy of a subtree. What it hands out is frozen, and later changes leave that as it was. */
export class TreeReplica {
  #data = new TreeData();
  #filled = false;
  readonly #listener: ((change: TreeChange) => void) | undefined;

  constructor(listener?: (change: TreeChange) => void) {
    this.#listener = listener;
  }

  get(key: string): Json | undefined {
    const value = this.#data.values.get(key);
    return typeof value === 'object' ? (Object.freeze(value) as Json) : value;
  }

  /** In order of key. */
  entries(root = ''): TreeEntry[] {
    return sortEntries(this.#data.keys(root).map(key => [key, this.get(key) as Json]));
  }

  /** Takes a snapshot. After the first, the listener is told how it differs from what the replica held. */
  snapshot(entries: TreeEntry[]): void {
    const previous = this.#data.values;
    const data = (this.#data = new TreeData());
    for (const [key, value] of entries) data.set(key, deepFreeze(value));
    const listener = this.#filled ? this.#listener : undefined;
    this.#filled = true;
    if (!listener) return;
    for (const key of previous.keys()) if (!data.values.has(key)) guarded(listener, { type: 'remove', key });
    for (const [key, value] of entries) {
      if (!deepEqual(previous.get(key), value)) guarded(listener, { type: 'set', key, value });
    }
  }

  /** Takes the changes of one batch. The listener hears of the first only when all are in. */
  changes(changes: TreeChange[]): void {
    for (const change of changes) {
      if (change.type === 'splice') deepFreeze(change.items);
      else if ('value' in change) deepFreeze(change.value);
      if (!('transient' in change)) this.#data.apply(change);
    }
    if (this.#listener) for (const change of changes) guarded(this.#listener, change);
  }
}
