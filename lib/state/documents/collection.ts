import { ClusterError } from '../../errors.js';
import type { Session } from '../engine/session.js';
import { frozenCopy } from '../json.js';
import { Channel } from './channel.js';
import { SharedDocument } from './document.js';
import { type ChangeOptions, DocumentFeed, type DocumentFollower, type SpecOrMaker, toProposal } from './feed.js';
import { type DocumentCommand, type DocumentRequest, noSuchDocument } from './machine.js';
import { checkPermission, type DocumentKind, type Permission, validate } from './rules.js';

export type Unfinished = Pick<Channel<unknown, unknown>, 'drain' | 'abandon'>;

const MAX_ID_LENGTH = 1024;

function checkId(id: string): string {
  if (typeof id === 'string' && id.length > 0 && id.length <= MAX_ID_LENGTH) return id;
  throw new ClusterError('BAD_ARGUMENT', `a document's id is a string of 1 to ${MAX_ID_LENGTH} characters`);
}

/** The documents of one kind. */
export class Collection<State, Spec> {
  readonly name: string;
  readonly #session: Session;
  readonly #kind: DocumentKind<State, Spec>;
  readonly #byId = new Map<string, Channel<State, Spec>>();
  /** All of the store's that are in use, for it to finish when it closes. */
  readonly #channels: Set<Unfinished>;

  constructor(session: Session, name: string, kind: DocumentKind<State, Spec>, channels: Set<Unfinished>) {
    this.name = name;
    this.#session = session;
    this.#kind = kind;
    this.#channels = channels;
  }

  /** Rejects with DOCUMENT_EXISTS if the id is in use. */
  async create(id: string, state: State): Promise<void> {
    const copy = frozenCopy(state, 'a document');
    validate(this.#kind, copy);
    await this.#write(['create', this.name, checkId(id), copy]);
  }

  /** Resolves to whether it existed. */
  async delete(id: string): Promise<boolean> {
    return (await this.#write(['delete', this.name, checkId(id)])) as boolean;
  }

  async get(id: string): Promise<State | undefined> {
    return (await this.#read([this.name, checkId(id)])) as State | undefined;
  }

  async ids(): Promise<string[]> {
    return ((await this.#read([this.name])) as string[]).sort();
  }

  async open(
    id: string,
    { permission = 'write' }: { permission?: Permission<State, Spec> } = {},
  ): Promise<SharedDocument<State, Spec>> {
    checkPermission(permission);
    return this.#hold(id, channel => new SharedDocument(channel, this.#kind.reducer, permission));
  }

  /** Confirmed changes only, with their specs. The follower has had its first snapshot when this resolves. */
  follow(id: string, follower: DocumentFollower<State, Spec>): Promise<DocumentFeed<State, Spec>> {
    return this.#hold(id, channel => new DocumentFeed(channel, follower));
  }

  /** One change to a document that need not be open. With a function, an atomic read-modify-write. */
  async update(id: string, change: SpecOrMaker<State, Spec>, options: ChangeOptions<State, Spec> = {}): Promise<State> {
    const proposal = toProposal(change, options);
    return this.#channel(id).propose(proposal);
  }

  #channel(id: string): Channel<State, Spec> {
    const known = this.#byId.get(checkId(id));
    if (known && !known.mirror.isGone) return known;
    const channel: Channel<State, Spec> = new Channel(this.#session, this.#kind, [this.name, id], () => {
      this.#channels.delete(channel);
      if (this.#byId.get(id) === channel) this.#byId.delete(id);
    });
    this.#byId.set(id, channel);
    this.#channels.add(channel);
    return channel;
  }

  /** Gives `use` a hold on a channel that has every change confirmed so far. */
  async #hold<Result>(id: string, use: (channel: Channel<State, Spec>) => Result): Promise<Result> {
    const known = this.#byId.get(id);
    const channel = this.#channel(id);
    const isShared = channel === known;
    channel.retain();
    try {
      // The answer to any read comes after the changes before it.
      await Promise.all([channel.mirror.feed.ready, isShared && this.#read([])]);
      if (!channel.mirror.isGone) return use(channel);
    } catch (error) {
      channel.release();
      throw error;
    }
    channel.release();
    if (isShared) return this.#hold(id, use);
    throw noSuchDocument(this.name, id);
  }

  #write(command: DocumentCommand): Promise<unknown> {
    return this.#session.write('documents', command);
  }

  #read(request: DocumentRequest): Promise<unknown> {
    return this.#session.read('documents', request);
  }
}
