import type { Feed } from '../engine/feeds.js';
import type { Session } from '../engine/session.js';
import { guarded } from '../guard.js';
import { deepFreeze, type Json } from '../json.js';
import { Writers } from '../writers.js';
import { type DocumentNews, type DocumentSnapshot, MAX_DOCUMENT_WRITERS, recordStep, type Step } from './machine.js';
import { applyPatch } from './patch.js';
import type { DocumentEvent } from './rules.js';

/** Every follower in a process is given the same object. */
export interface ConfirmedChange<State, Spec> {
  /** Exactly as it was dispatched. */
  readonly spec: Spec;
  readonly events: readonly DocumentEvent[];
  /** The state after it; the same object as before if the change did nothing. */
  readonly state: State;
  readonly isNoOp: boolean;
  readonly version: number;
  readonly writer?: string;
  readonly seq?: number;
  /** What was given to `submit`, if that was in this process. */
  readonly tag?: unknown;
}

export interface MirrorFollower<State, Spec> {
  /** Changes were missed. */
  snapshot(state: State): void;
  change(change: ConfirmedChange<State, Spec>): void;
  /** The last call. */
  deleted(): void;
}

export interface MirrorUser {
  /** The tags of the steps, if they are the ones that this process has in flight. */
  tagsOf(base: number, peer: string): unknown[] | undefined;
  advanced(): void;
}

/** The confirmed state of one document, kept once in a process however many have it open. */
export class Mirror<State, Spec> {
  readonly followers = new Set<MirrorFollower<State, Spec>>();
  readonly feed: Feed;
  state!: State;
  version = 0;
  writers = new Writers(MAX_DOCUMENT_WRITERS);
  /** The peer that alone may change the document for now. */
  turn: string | undefined;
  isGone = false;
  /** The JSON of `state` is no longer than this. */
  sizeBound = 0;
  #created = 0;
  readonly #user: MirrorUser;

  constructor(session: Session, kind: string, id: string, user: MirrorUser) {
    this.#user = user;
    this.feed = session.watch<DocumentSnapshot, DocumentNews>('documents', [kind, id], {
      snapshot: (snapshot, size) => {
        this.sizeBound = size;
        this.#snapshot(snapshot);
        user.advanced();
      },
      event: (news, size) => {
        this.sizeBound += size;
        if (news[0] === 'change') this.#change(news[1], news[2], news[3]);
        else if (news[0] === 'turn') this.turn = news[1] ?? undefined;
        else this.#delete();
        user.advanced();
      },
    });
  }

  #snapshot(snapshot: DocumentSnapshot): void {
    if (!snapshot || snapshot.created !== (this.#created ||= snapshot.created)) return this.#delete();
    this.turn = snapshot.turn;
    if (snapshot.version === this.version) return;
    this.version = snapshot.version;
    this.state = deepFreeze(snapshot.state) as State;
    this.writers = new Writers(MAX_DOCUMENT_WRITERS, snapshot.writers);
    this.#each(follower => follower.snapshot(this.state));
  }

  #change(version: number, peer: string, steps: Step[]): void {
    const tags = this.#user.tagsOf(this.version, peer);
    steps.forEach((step, index) => {
      const [patch, spec, events, writer, seq] = step;
      if (patch) this.state = applyPatch(this.state as Json, patch, true) as State;
      this.version = version - steps.length + index + 1;
      recordStep(this.writers, step);
      if (!events) return;
      const { state } = this;
      const change = {
        spec: spec as Spec,
        events,
        state,
        isNoOp: !patch,
        version: this.version,
        writer,
        seq,
        tag: tags?.[index],
      };
      this.#each(follower => follower.change(change));
    });
  }

  #delete(): void {
    this.isGone = true;
    this.feed.close();
    this.#each(follower => follower.deleted());
    this.followers.clear();
  }

  #each(tell: (follower: MirrorFollower<State, Spec>) => void): void {
    for (const follower of this.followers) guarded(tell, follower);
  }
}
