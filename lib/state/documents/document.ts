import { EventEmitter } from 'node:events';
import { newId } from '../engine/engine.js';
import { closed } from '../engine/session.js';
import { guarded } from '../guard.js';
import type { Channel } from './channel.js';
import { DocumentFeed } from './feed.js';
import { OptimisticDocument } from './optimistic.js';
import { type DocumentEvent, type Permission, readOnly, type Reducer } from './rules.js';

export interface DocumentEvents<State> {
  /** `state` has changed, by a dispatch here, a change elsewhere or a rollback; or events have come. */
  change: [state: State, events: readonly DocumentEvent[]];
  deleted: [];
}

/** An open document. Its own changes show at once, and are taken back if they are refused. */
export class SharedDocument<State, Spec> extends EventEmitter<DocumentEvents<State>> {
  readonly #replica: OptimisticDocument<State, Spec>;
  readonly #feed: DocumentFeed<State, Spec>;
  readonly #permission: Permission<State, Spec>;
  readonly #channel: Channel<State, Spec>;
  #closing: Promise<void> | undefined;

  constructor(channel: Channel<State, Spec>, reducer: Reducer<State, Spec>, permission: Permission<State, Spec>) {
    super();
    this.#channel = channel;
    this.#permission = permission;
    const writer = newId();
    const replica = (this.#replica = new OptimisticDocument(reducer, channel.mirror.state, {
      send: ({ seq, spec, events }) => {
        const origin = { writer, seq };
        channel.propose({ make: () => spec, events, permission, origin }).then(
          () => replica.settle(seq),
          (error: unknown) => replica.settle(seq, error),
        );
      },
      changed: events => {
        if (this.listenerCount('change') > 0) guarded(() => this.emit('change', this.state, events));
      },
    }));
    this.#feed = new DocumentFeed(channel, {
      snapshot: (state, feed) => replica.reset(state, feed.lastSeq(writer)),
      change: change => replica.confirm(change.state, change.events, change.writer === writer ? change.seq : undefined),
      deleted: () => this.emit('deleted'),
    });
  }

  /** The confirmed state with this handle's unconfirmed changes applied. Never alter it. */
  get state(): State {
    return this.#replica.state;
  }

  get confirmed(): State {
    return this.#replica.confirmed;
  }

  /** Whether it may be behind, because it is waiting for a leader or for the storage. */
  get stale(): boolean {
    return this.#feed.stale;
  }

  /** Resolves to the confirmed state once the change is stored. */
  dispatch(spec: Spec, options?: { events?: readonly DocumentEvent[] }): Promise<State> {
    if (this.#closing) return Promise.reject(closed());
    if (this.#permission === 'read') return Promise.reject(readOnly());
    return this.#replica.dispatch(spec, options?.events);
  }

  /** Atomic read-modify-write: `make` gets the latest state, and runs again if another writer gets in first. */
  update(make: (state: State) => Spec | undefined, options?: { events?: readonly DocumentEvent[] }): Promise<State> {
    if (this.#closing) return Promise.reject(closed());
    return this.#feed.submit(make, { events: options?.events, permission: this.#permission });
  }

  /** Resolves once every change made so far has settled. */
  close(): Promise<void> {
    return (this.#closing ??= this.#channel.drain().then(() => this.#feed.close()));
  }
}
