import { ClusterError } from '../../errors.js';
import type { Feed } from '../engine/feeds.js';
import type { Restoration } from '../engine/peers.js';
import type { Session } from '../engine/session.js';
import { guarded } from '../guard.js';
import { checkJson, frozenCopy, type Json } from '../json.js';
import type { Origin } from '../writers.js';
import { checkKey, covers, expandKey, homeOf } from './keys.js';
import type { Found, TreeCommand, TreeRequest, TreeTopic } from './machine.js';
import { checkOperation, type Operation, type TreeChange, type TreeEntry } from './operations.js';
import { sortEntries, TreeReplica } from './replica.js';
import { type TreeFeed, type TreeFollower, TreeView } from './view.js';
import { type PackedChange, unpack } from './watchers.js';
import { TreeWrites } from './writes.js';

/** JSON values under slash-separated keys. Each write resolves once it is stored, and is applied exactly once. */
export class Tree extends TreeWrites {
  readonly #session: Session;
  /** Undefined for a guest. */
  readonly #name: string | undefined;
  readonly #home: string;
  readonly #links = new Set<string>();
  readonly #computed = new Map<string, () => unknown>();
  /** This peer's own keys, followed from its first write to one, so that it can put them back. */
  #own: TreeReplica | undefined;
  readonly #expand = (key: string): string => expandKey(key, this.#name);

  constructor(session: Session, guest = false) {
    super();
    this.#session = session;
    this.#name = guest ? undefined : session.name;
    this.#home = homeOf(session.name);
    if (guest) return;
    session.restorers.push(() => this.#restorations());
    session.handle('computed', async key => {
      const value = await this.#computed.get(key as string)?.();
      if (value !== undefined) checkJson(value, 'a computed value');
      return value;
    });
  }

  /** The same tree without this peer's own keys, for acting on behalf of someone else. */
  asGuest(): Tree {
    return new Tree(this.#session, true);
  }

  async get<Value = Json>(key: string): Promise<Value | undefined> {
    const full = this.#key(key);
    const { value, owner } = (await this.#read(['get', full, this.#isGuest])) as Found;
    return (owner === undefined ? value : await this.#session.request(owner, 'computed', full)) as Value | undefined;
  }

  /** The key and all below it, in order of key; without a key, the whole tree. */
  async entries<Value = Json>(key = ''): Promise<[key: string, value: Value][]> {
    return sortEntries((await this.#read(['entries', this.#key(key, true), this.#isGuest])) as [string, Value][]);
  }

  /** A transient value goes to the listeners of the moment, at most once, and leaves what is stored as it was. */
  set(key: string, value: unknown, options?: { transient?: boolean }): Promise<void> {
    return options?.transient ? this.#relay(key, value) : this.one(['set', key, value]);
  }

  /** Applies all the operations or none, with nothing in between. */
  async batch(operations: readonly Operation[], { origin }: { origin?: Origin } = {}): Promise<void> {
    if (!Array.isArray(operations)) throw new ClusterError('BAD_ARGUMENT', 'a batch is a list of operations');
    await this.#write(['batch', operations.map(operation => this.#check(operation)), this.#isGuest], origin);
  }

  /** Resolves once the view is filled. The listener is told of each later change, when the view already shows it. */
  async listen(key: string, listener?: (change: TreeChange) => void): Promise<TreeView> {
    const root = this.#key(key, true);
    const view = new TreeView(
      root,
      key => this.#key(key, true),
      listener,
      follower => this.#watch(root, follower),
    );
    await view.ready;
    return view;
  }

  /** The stream that a view is built from, for passing on. Resolves after the first snapshot. */
  async follow(key: string, follower: TreeFollower): Promise<TreeFeed> {
    const feed = this.#watch(this.#key(key, true), {
      snapshot: entries => guarded(() => follower.snapshot(entries)),
      changes: changes => guarded(() => follower.changes(changes)),
    });
    await feed.ready;
    return feed;
  }

  /** Keeps this peer's name in the list at `key` until it leaves. */
  async link(key: string): Promise<void> {
    this.#links.add(await this.#claim('link', key));
  }

  async unlink(key: string): Promise<void> {
    this.#links.delete(await this.#claim('unlink', key));
  }

  /** Answers every `get` of the key, from any peer, until this one leaves. Undefined withdraws the function. */
  async compute(key: string, answer: (() => unknown) | undefined): Promise<void> {
    const full = this.#key(key);
    if (answer !== undefined && typeof answer !== 'function')
      throw new ClusterError('BAD_ARGUMENT', 'compute needs a function');
    if (answer) this.#computed.set(full, answer);
    try {
      await this.#claim(answer ? 'compute' : 'uncompute', key);
    } catch (error) {
      this.#computed.delete(full);
      throw error;
    }
    if (!answer) this.#computed.delete(full);
  }

  get #isGuest(): boolean {
    return this.#name === undefined;
  }

  #key(key: string, root = false): string {
    checkKey(key, { root });
    return this.#expand(key);
  }

  #check(given: Operation): Operation<Json> {
    const operation = checkOperation(given, this.#expand);
    if (!this.#own && !this.#isGuest && covers(this.#home, operation[1])) {
      this.#watch(this.#home, (this.#own = new TreeReplica())).ready.catch(() => (this.#own = undefined));
    }
    return operation;
  }

  protected one(operation: Operation): Promise<void> {
    if (this.#isGuest) return this.batch([operation]);
    try {
      return this.#write(this.#check(operation));
    } catch (error) {
      return Promise.reject(error as Error);
    }
  }

  async #claim(verb: 'link' | 'unlink' | 'compute' | 'uncompute', key: string): Promise<string> {
    if (this.#isGuest) throw new ClusterError('PRIVATE_KEY', `a guest cannot ${verb} a key`);
    const full = this.#key(key);
    await this.#write([verb, full] as TreeCommand);
    return full;
  }

  async #relay(key: string, value: unknown): Promise<void> {
    const request: TreeRequest = ['transient', this.#key(key), this.#isGuest, frozenCopy(value as Json, 'a value')];
    await this.#session.call('tree', request, { ordered: true, size: JSON.stringify(value).length });
  }

  #write(command: TreeCommand, origin?: Origin): Promise<void> {
    return this.#session.write('tree', command, origin) as Promise<void>;
  }

  #read(request: TreeRequest): Promise<unknown> {
    return this.#session.read('tree', request);
  }

  #watch(root: string, follower: TreeFollower): Feed {
    return this.#session.watch<TreeEntry[], PackedChange[]>('tree', [root, this.#isGuest] satisfies TreeTopic, {
      snapshot: entries => follower.snapshot(entries),
      event: changes => follower.changes(changes.map(unpack)),
    });
  }

  #restorations(): Restoration[] {
    const commands: TreeCommand[] = [
      ...(this.#own?.entries() ?? []).map(([key, value]) => ['set', key, value] as const),
      ...[...this.#links].map(key => ['link', key] as const),
      ...[...this.#computed.keys()].map(key => ['compute', key] as const),
    ];
    return commands.map(command => ['tree', command]);
  }
}
