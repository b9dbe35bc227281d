import type { Origin, Tree, TreeFeed, TreeFollower } from '../state/index.js';
import { checkKey, covers } from '../state/tree/keys.js';
import { checkOperation } from '../state/tree/operations.js';
import { badFrame } from './input.js';
import { checked, notGranted, Refusal } from './refusals.js';
import type { SessionContext } from './session.js';

/** The tree as one client may use it. Every argument comes from the client, unchecked. */
export class TreeAccess {
  readonly #context: SessionContext;
  readonly #tree: Tree;
  readonly #followerOf: (view: number) => TreeFollower;
  readonly #views = new Map<unknown, Promise<TreeFeed>>();

  constructor(context: SessionContext, followerOf: (view: number) => TreeFollower) {
    this.#context = context;
    this.#tree = context.store.tree.asGuest();
    this.#followerOf = followerOf;
  }

  get(key: unknown): Promise<unknown> {
    return this.#tree.get(this.#allowed('read', key));
  }

  entries(root: unknown): Promise<unknown> {
    return this.#tree.entries(this.#allowed('read', root, true));
  }

  batch(given: unknown, origin: Origin): Promise<void> {
    if (!Array.isArray(given)) throw badFrame('a batch is a list of operations');
    const operations = checked(() => given.map(operation => checkOperation(operation)));
    try {
      for (const [verb, key] of operations) this.#allowed(verb === 'check' ? 'read' : 'write', key);
      // Even a batch that only checks is stored.
      if (this.#context.access.writable.length === 0) throw new Refusal('FORBIDDEN', 'no key was granted for writing');
    } catch (error) {
      throw notGranted(error as Refusal, origin);
    }
    return this.#tree.batch(operations, { origin });
  }

  relay(key: unknown, value: unknown): Promise<void> {
    if (value === undefined) throw badFrame('a transient key needs a value');
    return this.#tree.set(this.#allowed('write', key), value, { transient: true });
  }

  async listen(root: unknown, view: unknown): Promise<void> {
    const { views } = this.#context.limits;
    if (typeof view !== 'number' || this.#views.has(view)) throw badFrame('a view needs a number of its own');
    if (this.#views.size >= views) throw new Refusal('TOO_MANY_VIEWS', `a client has at most ${views} views`);
    const opening = this.#tree.follow(this.#allowed('read', root, true), this.#followerOf(view));
    this.#views.set(view, opening);
    try {
      await opening;
    } catch (error) {
      if (this.#views.get(view) === opening) this.#views.delete(view);
      throw error;
    }
  }

  unlisten(view: unknown): void {
    this.#views.get(view)?.then(
      feed => feed.close(),
      () => {},
    );
    this.#views.delete(view);
  }

  close(): void {
    for (const view of this.#views.keys()) this.unlisten(view);
  }

  #allowed(use: 'read' | 'write', given: unknown, root = false): string {
    const key = checked(() => {
      checkKey(given, { root });
      return given;
    });
    const { readable, writable } = this.#context.access;
    if ((use === 'read' ? readable : writable).some(granted => covers(granted, key))) return key;
    throw new Refusal('FORBIDDEN', `this client may not ${use} "${key}"`);
  }
}
