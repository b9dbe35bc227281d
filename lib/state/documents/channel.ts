import { ClusterError } from '../../errors.js';
import type { Session } from '../engine/session.js';
import { checkSize, type Json, MAX_CHANGE_SIZE } from '../json.js';
import type { Origin } from '../writers.js';
import { noSuchDocument, type Step, TURN } from './machine.js';
import { Mirror } from './mirror.js';
import { diff } from './patch.js';
import { decide, type DocumentEvent, type DocumentKind, type Permission } from './rules.js';

export interface Proposal<State, Spec> {
  /** Gives the spec, or undefined to change nothing. It runs again if another writer gets in first. */
  make: (state: State) => Spec | undefined;
  events: readonly DocumentEvent[];
  permission: Permission<State, Spec>;
  origin?: Origin;
  tag?: unknown;
}

interface Waiting<State, Spec> extends Proposal<State, Spec> {
  deadline: number;
  resolve: (state: State) => void;
  reject: (error: unknown) => void;
}

/** The proposals that went out together, each with its error if it was refused. */
interface Round {
  base: number;
  errors: unknown[];
  tags: unknown[];
  /** The version that they made, once the leader has said so. */
  version?: number;
}

const ROUND_STEPS = 512;
const ROUND_SIZE = 2 ** 20;
const MAX_DOCUMENT_SIZE = 64 * 2 ** 20;
const MAX_WAITING = 100_000;
/** Leaves room for the command around a round. */
const MAX_ROUND_SIZE = MAX_CHANGE_SIZE - 8192;

/**
 * Works out this process's changes to one document, a round at a time. Even a refusal waits for its round to be
 * accepted, which proves that it was judged against the latest state.
 */
export class Channel<State, Spec> {
  readonly mirror: Mirror<State, Spec>;
  readonly #session: Session;
  readonly #kind: DocumentKind<State, Spec>;
  readonly #address: [kind: string, id: string];
  readonly #unused: () => void;
  readonly #waiting: Waiting<State, Spec>[] = [];
  #round: Round | undefined;
  /** Runs while this process is in line; if its turn does not come, it tries anyway. */
  #patience: NodeJS.Timeout | undefined;
  #isScheduled = false;
  #users = 0;

  constructor(session: Session, kind: DocumentKind<State, Spec>, address: [string, string], unused: () => void) {
    this.#session = session;
    this.#kind = kind;
    this.#address = address;
    this.#unused = unused;
    this.mirror = new Mirror(session, ...address, {
      tagsOf: (base, peer) => (peer === session.id && base === this.#round?.base ? this.#round.tags : undefined),
      advanced: () => this.#advance(),
    });
    this.mirror.feed.ready.catch((error: unknown) => this.abandon(error));
  }

  retain(): void {
    this.#users++;
  }

  release(): void {
    if (--this.#users > 0) return;
    this.mirror.feed.close();
    this.#unused();
  }

  propose(proposal: Proposal<State, Spec>): Promise<State> {
    return new Promise((resolve, reject) => {
      if (this.#waiting.length >= MAX_WAITING) {
        throw new ClusterError(
          'BACKLOG_FULL',
          `${MAX_WAITING} changes to one document are unconfirmed: await some first`,
        );
      }
      const deadline = performance.now() + this.#session.timeout;
      if (this.#waiting.push({ ...proposal, deadline, resolve, reject }) === 1) this.retain();
      this.#schedule();
    });
  }

  /** Resolves once all that is waiting now has been answered. */
  async drain(): Promise<void> {
    const last = this.#waiting.at(-1);
    if (!last) return;
    const { resolve, reject } = last;
    await new Promise<void>(done => {
      last.resolve = state => done(resolve(state));
      last.reject = error => done(reject(error));
    });
  }

  abandon(error: unknown): void {
    this.#round = undefined;
    clearTimeout(this.#patience);
    this.#patience = undefined;
    this.#answer(this.#waiting.map(() => error));
  }

  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    queueMicrotask(() => {
      this.#isScheduled = false;
      this.#advance();
    });
  }

  #advance(): void {
    const { mirror } = this;
    const round = this.#round;
    if (round) {
      if (round.version === undefined || (mirror.version < round.version && !mirror.isGone)) return;
      this.#round = undefined;
      this.#answer(round.errors);
      return this.#schedule();
    }
    if (this.#waiting.length === 0) return;
    if (mirror.isGone) return this.abandon(noSuchDocument(...this.#address));
    if (mirror.version === 0 || (this.#patience && mirror.turn !== this.#session.id)) return;
    clearTimeout(this.#patience);
    this.#patience = undefined;
    void this.#send();
  }

  async #send(): Promise<void> {
    const round: Round = (this.#round = { base: this.mirror.version, errors: [], tags: [] });
    const steps = this.#workOut(round);
    let version: unknown;
    try {
      const head = JSON.stringify(['change', ...this.#address, round.base]).slice(0, -1);
      version = await this.#session.writeText('documents', `${head},[${steps.join()}]]`);
    } catch (error) {
      round.errors.fill(error);
      version = 0;
    }
    if (this.#round !== round) return;
    if (version !== null) round.version = version as number;
    else this.#queueUp();
    this.#advance();
  }

  #queueUp(): void {
    this.#round = undefined;
    const late = this.#waiting.filter(({ deadline }) => deadline < performance.now());
    this.#answer(
      late.map(() => new ClusterError('NOT_APPLIED', 'a change did not get its turn at the document in time')),
    );
    if (this.#waiting.length === 0) return;
    this.#patience = setTimeout(() => {
      this.#patience = undefined;
      this.#advance();
    }, TURN);
  }

  /** Gives the steps as JSON, and notes in `round` what becomes of each proposal if they are accepted. */
  #workOut(round: Round): string[] {
    const steps: string[] = [];
    const lastSeqs = new Map<string, number>();
    let { state } = this.mirror;
    let size = 0;
    for (const { make, events, permission, origin, tag } of this.#waiting) {
      if (round.errors.length >= ROUND_STEPS || size >= ROUND_SIZE) break;
      if (origin && origin.seq <= (lastSeqs.get(origin.writer) ?? 0)) break;
      const earlier = origin && this.mirror.writers.recall(origin.writer, origin.seq, origin.at);
      try {
        if (earlier) throw earlier;
        const spec = earlier === undefined ? make(state) : undefined;
        if (spec !== undefined) {
          const next = decide(this.#kind, permission, state, spec, events);
          const patch = diff(state as Json, next) ?? null;
          const step: Step = origin
            ? [patch, spec, events, origin.writer, origin.seq, Date.now()]
            : [patch, spec, events];
          const text = checkSize(JSON.stringify(step));
          if (size > 0 && size + text.length > MAX_ROUND_SIZE) break;
          this.#checkGrowth(state, next, size + text.length);
          steps.push(text);
          round.tags.push(tag);
          size += text.length;
          state = next;
          if (origin) lastSeqs.set(origin.writer, origin.seq);
        }
        round.errors.push(undefined);
      } catch (error) {
        round.errors.push(error ?? new ClusterError('SPEC_REFUSED', 'the change was refused'));
        if (origin?.at === undefined || earlier !== undefined) continue;
        // The first copy of a repeat may still be on its way, and must not be applied after this refusal.
        const text = JSON.stringify([null, null, null, origin.writer, origin.seq, Date.now()] satisfies Step);
        steps.push(text);
        round.tags.push(undefined);
        size += text.length;
        lastSeqs.set(origin.writer, origin.seq);
      }
    }
    return steps;
  }

  /** Measures the document only when all that has been added since it was last measured could have filled it. */
  #checkGrowth(state: State, next: State, added: number): void {
    const { mirror } = this;
    if (mirror.sizeBound + added <= MAX_DOCUMENT_SIZE) return;
    mirror.sizeBound = JSON.stringify(mirror.state).length;
    if (mirror.sizeBound + added <= MAX_DOCUMENT_SIZE) return;
    const size = JSON.stringify(next).length;
    if (size <= MAX_DOCUMENT_SIZE || size <= JSON.stringify(state).length) return;
    throw new ClusterError('TOO_LARGE', `the document would be over ${MAX_DOCUMENT_SIZE} characters of JSON`);
  }

  /** Settles as many of the oldest proposals as there are entries in `errors`. */
  #answer(errors: unknown[]): void {
    if (errors.length === 0) return;
    this.#waiting.splice(0, errors.length).forEach((waiting, index) => {
      if (errors[index] === undefined) waiting.resolve(this.mirror.state);
      else waiting.reject(errors[index]);
    });
    if (this.#waiting.length === 0) this.release();
  }
}
