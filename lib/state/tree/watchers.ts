import type { TreeData } from './data.js';
import { isVisible, parentOf } from './keys.js';
import type { TreeChange, TreeEntry } from './operations.js';

/** A change on its way to a listener. A plain set, the commonest, is a pair, which is quicker to write and to read. */
export type PackedChange = TreeChange | TreeEntry;

function pack(change: TreeChange): PackedChange {
  return change.type === 'set' && !change.transient ? [change.key, change.value] : change;
}

export function unpack(change: PackedChange): TreeChange {
  return Array.isArray(change) ? { type: 'set', key: change[0], value: change[1] } : change;
}

interface Watcher {
  /** Whose private keys it may see. */
  peer: string | undefined;
  emit(text: string): void;
  /** What the batch at hand has for it. */
  gathered: string;
}

/** The listeners that one leader serves, by the key that each listens on. */
export class Watchers {
  readonly #byRoot = new Map<string, Set<Watcher>>();
  readonly #touched: Watcher[] = [];

  add(root: string, peer: string | undefined, emit: (text: string) => void): () => void {
    const watcher = { peer, emit, gathered: '' };
    const watchers = this.#byRoot.get(root) ?? new Set();
    this.#byRoot.set(root, watchers.add(watcher));
    return () => watchers.delete(watcher) && watchers.size === 0 && this.#byRoot.delete(root);
  }

  /** Encodes the change now, since the next one in its batch may alter its value in place. */
  gather(change: TreeChange, except?: string): void {
    if (this.#byRoot.size === 0) return;
    let text: string | undefined;
    for (let root = change.key; ; root = parentOf(root)) {
      const watchers = this.#byRoot.get(root);
      if (watchers) this.#give(watchers, change.key, (text ??= JSON.stringify(pack(change))), except);
      if (root === '') break;
    }
  }

  /** Tells those who listen below a subtree that is about to go. */
  gatherBelow(key: string, data: TreeData, except?: string): void {
    if (this.#byRoot.size === 0) return;
    for (const root of data.paths(key)) {
      const watchers = this.#byRoot.get(root);
      if (!watchers || root === key) continue;
      this.#give(watchers, root, JSON.stringify({ type: 'removeTree', key: root } satisfies TreeChange), except);
    }
  }

  /** Ends the batch: each listener gets its share as one list, or nothing if the batch failed. */
  finish(succeeded = true): void {
    if (this.#touched.length === 0) return;
    for (const watcher of this.#touched.splice(0)) {
      if (succeeded) watcher.emit(`[${watcher.gathered}]`);
      watcher.gathered = '';
    }
  }

  #give(watchers: Set<Watcher>, key: string, text: string, except?: string): void {
    for (const watcher of watchers) {
      if (!isVisible(key, watcher.peer) || (except !== undefined && watcher.peer === except)) continue;
      if (watcher.gathered === '') this.#touched.push(watcher);
      watcher.gathered += watcher.gathered === '' ? text : `,${text}`;
    }
  }
}
