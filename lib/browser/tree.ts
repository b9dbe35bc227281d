import { ClusterError } from '../errors.js';
import { checkJson, type Json } from '../state/json.js';
import { checkKey } from '../state/tree/keys.js';
import { checkOperation, type Operation, type TreeChange } from '../state/tree/operations.js';
import { TreeView } from '../state/tree/view.js';
import { TreeWrites } from '../state/tree/writes.js';
import type { Requests } from './requests.js';
import type { Views } from './views.js';

/** A local copy of a subtree. Its values are frozen. */
export interface RemoteView {
  /** Whether it may be behind, because it is waiting for a connection or a leader. */
  readonly stale: boolean;
  get<Value = Json>(key: string): Value | undefined;
  /** The key and all below it, in order of key; without a key, the whole view. */
  entries<Value = Json>(key?: string): [key: string, value: Value][];
  close(): void;
}

function checkRoot(key: string): string {
  checkKey(key, { root: true });
  return key;
}

/** The parts of the store's tree that the gateway granted. Each write is applied once, however often it is sent. */
export class RemoteTree extends TreeWrites {
  readonly #requests: Requests;
  readonly #views: Views;
  #seq = 0;

  /** @internal */
  constructor(requests: Requests, views: Views) {
    super();
    this.#requests = requests;
    this.#views = views;
  }

  async get<Value = Json>(key: string): Promise<Value | undefined> {
    return (await this.#requests.add({ get: checkRoot(key) })) as Value | undefined;
  }

  /** The key and all below it, in order of key; without a key, the whole tree. */
  async entries<Value = Json>(key = ''): Promise<[key: string, value: Value][]> {
    return (await this.#requests.add({ entries: checkRoot(key) })) as [string, Value][];
  }

  /** A transient value goes to the listeners of the moment, at most once, and leaves what is stored as it was. */
  async set(key: string, value: unknown, options?: { transient?: boolean }): Promise<void> {
    if (!options?.transient) return this.one(['set', key, value]);
    checkJson(value, 'a value');
    await this.#requests.add({ transient: checkRoot(key), value });
  }

  /** Applies all the operations or none, with nothing in between. */
  async batch(operations: readonly Operation[]): Promise<void> {
    if (!Array.isArray(operations)) throw new ClusterError('BAD_ARGUMENT', 'a batch is a list of operations');
    await this.#requests.add({ batch: operations.map(operation => checkOperation(operation)), seq: ++this.#seq });
  }

  /** Resolves once the view is filled. The listener is told of each later change, when the view already shows it. */
  async listen(key: string, listener?: (change: TreeChange) => void): Promise<RemoteView> {
    const view = new TreeView(checkRoot(key), checkRoot, listener, follower => this.#views.open(key, follower));
    await view.ready;
    return view;
  }

  protected one(operation: Operation): Promise<void> {
    return this.batch([operation]);
  }
}
