import { deepFreeze, frozenCopy } from '../json.js';
import { checkEvents, type DocumentEvent, reduce, type Reducer } from './rules.js';

export interface PendingChange<Spec> {
  readonly seq: number;
  readonly spec: Spec;
  readonly events: readonly DocumentEvent[];
}

interface Pending<State, Spec> extends PendingChange<Spec> {
  resolve(state: State): void;
  reject(error: unknown): void;
}

export interface OptimisticUser<Spec> {
  /** Passes a change to the authority, whose answer must be given to `settle`. */
  send(change: PendingChange<Spec>): void;
  /** `state` may be different now. A writer hears its own events once, when it dispatches them. */
  changed(events: readonly DocumentEvent[]): void;
}

const NO_EVENTS: readonly DocumentEvent[] = Object.freeze([]);
/** With more pending than this, a burst of other people's changes is told of once. */
const CHEAP_REBASE = 32;

/** A document as one writer sees it: the confirmed state, with its own unconfirmed changes applied on top. */
export class OptimisticDocument<State, Spec> {
  readonly #reducer: Reducer<State, Spec>;
  readonly #user: OptimisticUser<Spec>;
  readonly #pending = new Map<number, Pending<State, Spec>>();
  #confirmed: State;
  /** Worked out when it is asked for, so that a burst of other people's changes costs one rebase. */
  #visible: { state: State } | undefined;
  /** The events of the changes that the user is yet to be told of, if there are such changes. */
  #untold: DocumentEvent[] | undefined;
  #seq = 0;
  /** The confirmed state has all that it will ever have of this writer's changes up to here. */
  #included = 0;

  constructor(reducer: Reducer<State, Spec>, state: State, user: OptimisticUser<Spec>) {
    this.#reducer = reducer;
    this.#user = user;
    this.#confirmed = deepFreeze(state);
  }

  get confirmed(): State {
    return this.#confirmed;
  }

  get state(): State {
    return (this.#visible ??= { state: this.#rebase() }).state;
  }

  /** The unanswered changes in order, for sending again. */
  get pending(): Iterable<PendingChange<Spec>> {
    return this.#pending.values();
  }

  /** Shows the change at once. Resolves to the confirmed state, or rejects after rolling the change back. */
  dispatch(given: Spec, givenEvents?: readonly DocumentEvent[]): Promise<State> {
    return new Promise((resolve, reject) => {
      const spec = frozenCopy(given, 'a spec');
      const events = givenEvents === undefined ? NO_EVENTS : frozenCopy(givenEvents, 'events');
      checkEvents(events);
      this.#visible = { state: reduce(this.#reducer, this.state, spec) };
      const change = { seq: ++this.#seq, spec, events, resolve, reject };
      this.#pending.set(change.seq, change);
      this.#user.send(change);
      this.#tell(events);
    });
  }

  /** Takes a snapshot, which includes this writer's changes up to `lastSeq`. */
  reset(state: State, lastSeq: number): void {
    this.#included = Math.max(this.#included, lastSeq);
    this.confirm(state);
  }

  /** Takes the state after the next confirmed change. `ownSeq` is its number, if it is this writer's. */
  confirm(state: State, events = NO_EVENTS, ownSeq?: number): void {
    const wasForeseen = ownSeq === this.#included + 1 && this.#pending.has(ownSeq);
    this.#confirmed = deepFreeze(state);
    this.#included = ownSeq ?? this.#included;
    if (!wasForeseen || ownSeq === this.#seq) this.#visible = undefined;
    if (wasForeseen) return;
    const news = ownSeq === undefined ? events : NO_EVENTS;
    if (this.#pending.size > CHEAP_REBASE) this.#tellSoon(news);
    else this.#tell(news);
  }

  /** Takes the authority's answer. For a success, call `confirm` or `reset` first. */
  settle(seq: number, error?: unknown): void {
    const change = this.#pending.get(seq);
    if (!change) return;
    this.#pending.delete(seq);
    if (seq > this.#included) this.#rollBack();
    if (error === undefined) change.resolve(this.#confirmed);
    else change.reject(error);
  }

  rejectAll(error: unknown): void {
    for (const seq of this.#pending.keys()) this.settle(seq, error);
  }

  #rollBack(): void {
    this.#visible = undefined;
    this.#tellSoon(NO_EVENTS);
  }

  #tell(events: readonly DocumentEvent[]): void {
    const earlier = this.#untold;
    this.#untold = undefined;
    this.#user.changed(earlier ? [...earlier, ...events] : events);
  }

  /** Showing the state applies all that is pending again, so changes that come or fail together are told of once. */
  #tellSoon(events: readonly DocumentEvent[]): void {
    if (!this.#untold) queueMicrotask(() => this.#untold && this.#tell(NO_EVENTS));
    this.#untold ??= [];
    for (const event of events) this.#untold.push(event);
  }

  #rebase(): State {
    let state = this.#confirmed;
    for (const { seq, spec } of this.#pending.values()) {
      try {
        if (seq > this.#included) state = this.#reducer.update(state, spec);
      } catch {
        // It no longer applies, so it is not shown. The authority has the last word on it.
      }
    }
    return state;
  }
}
