import { EventEmitter } from 'node:events';
import { ClusterError } from '../errors.js';
import { handlesClosed } from '../time.js';
import { Collection, type Unfinished } from './documents/collection.js';
import { type DocumentRequest, DocumentsMachine } from './documents/machine.js';
import type { DocumentKind, Reducer } from './documents/rules.js';
import type { Machines } from './engine/machine.js';
import type { PeerInfo } from './engine/peers.js';
import { closed, type ConnectionOptions, reportError, Session } from './engine/session.js';
import { guarded } from './guard.js';
import type { Json } from './json.js';
import { TreeMachine } from './tree/machine.js';
import { Tree } from './tree/tree.js';

export type DocumentKinds = Record<string, DocumentKind<unknown, unknown>>;

export interface StoreOptions<Kinds = DocumentKinds> extends ConnectionOptions {
  /** This peer's name in the tree, unique among live peers. Random unless given. */
  name?: string;
  documents?: Kinds;
}

export interface StoreEvents {
  stale: [stale: boolean];
  close: [];
  /** Trouble in the background. With no listener it is a process warning. */
  error: [error: unknown];
}

type StateOf<Kind, Otherwise> = Kind extends { validate(state: infer State): unknown } ? State : Otherwise;
type CollectionOf<Kind> = Kind extends { reducer: Reducer<infer State, infer Spec> }
  ? Collection<unknown extends State ? StateOf<Kind, State> : State, Spec>
  : never;

export const machines: Machines = {
  tree: context => new TreeMachine(context),
  documents: () => new DocumentsMachine(),
};

export class Store<Kinds = DocumentKinds> extends EventEmitter<StoreEvents> {
  readonly tree: Tree;
  readonly #session: Session;
  readonly #collections = new Map<string, Collection<unknown, unknown>>();
  readonly #unfinished = new Set<Unfinished>();
  #closing: Promise<void> | undefined;

  constructor(session: Session, kinds: DocumentKinds) {
    super();
    this.#session = session;
    this.tree = new Tree(session);
    for (const [name, kind] of Object.entries(kinds)) {
      this.#collections.set(name, new Collection(session, name, kind, this.#unfinished));
    }
    session.on('stale', stale => this.emit('stale', stale));
    session.on('error', error => reportError(this, error));
  }

  /** This peer's name: `this/` stands for `peer/<name>/`. */
  get name(): string {
    return this.#session.name;
  }

  get isLeader(): boolean {
    return this.#session.isLeader;
  }

  /** Whether there is no leader, or it cannot reach the storage. */
  get stale(): boolean {
    return this.#session.stale;
  }

  documents<Name extends keyof Kinds & string>(name: Name): CollectionOf<Kinds[Name]>;
  /** For a reducer that does not say what its documents are. */
  documents<State, Spec = unknown>(name: keyof Kinds & string): Collection<State, Spec>;
  documents(name: string): unknown {
    const collection = this.#collections.get(name);
    if (collection) return collection;
    throw new ClusterError('NO_SUCH_KIND', `"${name}" is not among the documents given to openStore`);
  }

  /** Every key that this peer can see, then every document of any kind. It is not one moment's state. */
  async *dump(): AsyncGenerator<{ key: string; value: Json } | { kind: string; id: string; state: Json }> {
    const read = (...request: DocumentRequest): Promise<unknown> => this.#session.read('documents', request);
    for (const [key, value] of await this.tree.entries()) yield { key, value };
    for (const kind of ((await read()) as string[]).sort()) {
      for (const id of ((await read(kind)) as string[]).sort()) {
        const state = (await read(kind, id)) as Json | undefined;
        if (state !== undefined) yield { kind, id, state };
      }
    }
  }

  async peers(): Promise<PeerInfo[]> {
    return (await this.#session.read('peers', null)) as PeerInfo[];
  }

  /** Tells the listener who is there, then who joins and leaves. */
  async watchPeers(listener: (event: 'join' | 'leave', peer: PeerInfo) => void): Promise<{ close(): void }> {
    const known = new Map<string, PeerInfo>();
    const note = (id: string, peer: PeerInfo | null): void => {
      const earlier = known.get(id);
      if (peer && !earlier) guarded(listener, 'join', known.set(id, peer).get(id)!);
      else if (!peer && earlier && known.delete(id)) guarded(listener, 'leave', earlier);
    };
    const feed = this.#session.watch<[string, PeerInfo][], [string, PeerInfo | null]>('peers', null, {
      snapshot(entries) {
        const present = new Map(entries);
        for (const id of [...known.keys(), ...present.keys()]) note(id, present.get(id) ?? null);
      },
      event: ([id, peer]) => note(id, peer),
    });
    await feed.ready;
    return feed;
  }

  /** Waits a few seconds at most for the changes made so far. Every one has settled when this resolves. */
  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  async #close(): Promise<void> {
    await this.#session.close(Promise.all([...this.#unfinished].map(channel => channel.drain())));
    for (const channel of this.#unfinished) channel.abandon(closed());
    await handlesClosed();
    this.emit('close');
  }
}

/** Opens `file:<folder>` or `memory:[name]`. All who open the same one share it, and one of them leads. */
export async function openStore<Kinds extends DocumentKinds = DocumentKinds>(
  url: string,
  { documents, ...options }: StoreOptions<Kinds> = {},
): Promise<Store<Kinds>> {
  const { name } = options;
  if (name !== undefined && (typeof name !== 'string' || !/^[^/]{1,200}$/.test(name))) {
    throw new ClusterError('BAD_ARGUMENT', "a peer's name is a string of 1 to 200 characters, without a slash");
  }
  for (const [kind, definition] of Object.entries(documents ?? {})) {
    if (typeof definition?.reducer?.update === 'function') continue;
    throw new ClusterError('BAD_ARGUMENT', `documents.${kind} needs a reducer with a method update(state, spec)`);
  }
  return new Store(await Session.open(url, { ...options, space: 'state', machines }), documents ?? {});
}
