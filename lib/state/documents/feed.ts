import { closed } from '../engine/session.js';
import { guarded } from '../guard.js';
import { frozenCopy } from '../json.js';
import { checkOrigin, type Origin } from '../writers.js';
import type { Channel, Proposal } from './channel.js';
import type { MirrorFollower } from './mirror.js';
import { checkEvents, checkPermission, type DocumentEvent, type Permission, readOnly } from './rules.js';

export interface DocumentFollower<State, Spec> extends Omit<MirrorFollower<State, Spec>, 'snapshot'> {
  /** The first call, and again whenever changes were missed. */
  snapshot(state: State, feed: DocumentFeed<State, Spec>): void;
}

export interface ChangeOptions<State, Spec> {
  events?: readonly DocumentEvent[];
  /** 'write' unless given. */
  permission?: Permission<State, Spec>;
  /** Makes a repeat harmless: it settles as the first did, and no follower hears of it. */
  origin?: Origin;
  /** Handed to this process's followers with the change. */
  tag?: unknown;
}

/** A function is given the latest state and returns the spec, or undefined to change nothing. It may run again. */
export type SpecOrMaker<State, Spec> = Spec | ((state: State) => Spec | undefined);

export function toProposal<State, Spec>(
  change: SpecOrMaker<State, Spec>,
  { events = [], permission = 'write', origin, tag }: ChangeOptions<State, Spec>,
): Proposal<State, Spec> {
  checkPermission(permission);
  if (permission === 'read') throw readOnly();
  checkEvents(events);
  const spec = typeof change === 'function' ? undefined : frozenCopy(change, 'a spec');
  const make = (state: State): Spec | undefined => {
    if (typeof change !== 'function') return spec;
    const made = (change as (state: State) => Spec | undefined)(state);
    return made === undefined ? undefined : frozenCopy(made, 'a spec');
  };
  const copies = events.length === 0 ? [] : frozenCopy(events, 'events');
  return { make, events: copies, permission, origin: origin && checkOrigin(origin), tag };
}

/** The confirmed side of a document, for a server that passes changes on and writes for others. */
export class DocumentFeed<State, Spec> {
  readonly #channel: Channel<State, Spec>;
  #follower: MirrorFollower<State, Spec> | undefined;

  /** Takes over one hold on the channel. */
  constructor(channel: Channel<State, Spec>, follower: DocumentFollower<State, Spec>) {
    this.#channel = channel;
    const { mirror } = channel;
    const since = mirror.version;
    // One that is added while a change is being handed round already has it in its snapshot.
    this.#follower = {
      snapshot: state => follower.snapshot(state, this),
      change: change => change.version > since && follower.change(change),
      deleted: () => follower.deleted(),
    };
    mirror.followers.add(this.#follower);
    guarded(() => follower.snapshot(mirror.state, this));
  }

  get state(): State {
    return this.#channel.mirror.state;
  }

  /** Grows with every change, though not by one. */
  get version(): number {
    return this.#channel.mirror.version;
  }

  get stale(): boolean {
    return this.#channel.mirror.feed.stale;
  }

  /** The number of that writer's last change that `state` includes, or 0. */
  lastSeq(writer: string): number {
    return this.#channel.mirror.writers.lastSeq(writer);
  }

  /** Resolves to the confirmed state, after the followers have been told of the change or given a later snapshot. */
  async submit(change: SpecOrMaker<State, Spec>, options: ChangeOptions<State, Spec> = {}): Promise<State> {
    if (!this.#follower) throw closed();
    return this.#channel.propose(toProposal(change, options));
  }

  /** What has been submitted still goes through. */
  close(): void {
    if (!this.#follower) return;
    this.#channel.mirror.followers.delete(this.#follower);
    this.#follower = undefined;
    this.#channel.release();
  }
}
