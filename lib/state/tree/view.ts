import { ClusterError } from '../../errors.js';
import type { Feed } from '../engine/feeds.js';
import type { Json } from '../json.js';
import { covers } from './keys.js';
import type { TreeChange, TreeEntry } from './operations.js';
import { TreeReplica } from './replica.js';

/** Gets a snapshot, then each batch of changes after it. After any break it gets a new snapshot. */
export interface TreeFollower {
  snapshot(entries: TreeEntry[]): void;
  changes(changes: TreeChange[]): void;
}

export type TreeFeed = Pick<Feed, 'stale' | 'close'>;

/** A local copy of a subtree. Its values are frozen. */
export class TreeView {
  /** Resolves once the view is filled. */
  readonly ready: Promise<void>;
  readonly #root: string;
  readonly #expand: (key: string) => string;
  readonly #replica: TreeReplica;
  readonly #feed: Feed;
  #listener: ((change: TreeChange) => void) | undefined;

  constructor(
    root: string,
    expand: (key: string) => string,
    listener: ((change: TreeChange) => void) | undefined,
    watch: (follower: TreeFollower) => Feed,
  ) {
    this.#root = root;
    this.#expand = expand;
    this.#replica = new TreeReplica(listener && (change => this.#listener?.(change)));
    this.#feed = watch(this.#replica);
    // Changes that come on the heels of the snapshot are part of what the view starts with.
    this.ready = this.#feed.ready.then(() => void (this.#listener = listener));
  }

  /** Whether it may be behind, because it is waiting for a leader or for the storage. */
  get stale(): boolean {
    return this.#feed.stale;
  }

  get<Value = Json>(key: string): Value | undefined {
    const value = this.#replica.get(key);
    return (value === undefined ? this.#replica.get(this.#inView(key)) : value) as Value | undefined;
  }

  /** The key and all below it, in order of key; without a key, the whole view. */
  entries<Value = Json>(key = this.#root): [key: string, value: Value][] {
    return this.#replica.entries(this.#inView(key)) as [string, Value][];
  }

  close(): void {
    this.#listener = undefined;
    this.#feed.close();
  }

  #inView(given: string): string {
    const key = this.#expand(given);
    if (covers(this.#root, key)) return key;
    throw new ClusterError('BAD_KEY', `"${key}" is outside this view of "${this.#root}"; give the whole key`);
  }
}
