import { ClusterError, codeOf, messageOf } from '../errors.js';
import type { Host } from '../host/host.js';
import type { ChannelSettings } from '../leader/channel.js';
import type { Codec } from '../protocol/codec.js';
import type { Inbox } from '../protocol/link.js';
import { backoff, detached, pause } from '../time.js';
import type { Connection, Wire } from '../transport/connection.js';
import type { Answer } from '../transport/dial.js';
import { Heartbeat } from '../transport/heartbeat.js';
import { Candidate } from './candidate.js';
import { portTaken, unreadableLeader, unusablePort } from './election_errors.js';
import type { Settings } from './options.js';
import { privateSeat, sharedSeat } from './single.js';
import { type Ending, FollowingTerm, LeadingTerm, type Seat, type Term } from './term.js';

export interface Elector extends Inbox {
  readonly codec: Codec;
  readonly channelSettings: ChannelSettings;
  makeHost(): Host;
  termBegan(term: Term): void;
  termEnded(ending: Ending): void;
  /** No leader can be had for now, or with `isFinal`, ever. */
  electionFailed(error: unknown, isFinal: boolean): void;
}

/** How often one that cannot lead looks for a leader. */
const POLL = 30;
/** How long a leader that resigned leaves the others to take over. */
const HANDOVER = 1000;
const LONGEST_VACANCY_WAIT = 5000;
/** A leader that dies, or a secret that is replaced, mid-handshake looks like these once or twice. */
const STRIKES_TO_FAIL: Partial<Record<Answer['is'], number>> = { lost: 7, nobody: 7, distrusted: 3 };

/** Keeps one client in a term with a leader, from `create()` until it closes. */
export class Election {
  term: Term | undefined;
  /** The last reason why there was no leader, as the cause of a later timeout. */
  obstacle: unknown;

  readonly #elector: Elector;
  readonly #settings: Settings;
  readonly #stopper = new AbortController();
  readonly #candidate: Candidate;
  readonly #running: Promise<void>;
  #leftovers: Promise<unknown> = Promise.resolve();
  /** By `performance.now()`. */
  #mayLeadAt = 0;
  /** How long to keep from leading once this term has ended. */
  #restAfterTerm = 0;
  #failures = 0;
  #strikes = 0;
  #retries = 0;

  constructor(elector: Elector, settings: Settings) {
    this.#elector = elector;
    this.#settings = settings;
    const { signal } = this.#stopper;
    this.#candidate = new Candidate(settings, elector.channelSettings, () => elector.makeHost(), signal);
    this.#running = detached(() => this.#run());
  }

  /** A ready leader has been reached. */
  succeeded(): void {
    this.#failures = this.#mayLeadAt = 0;
    this.obstacle = undefined;
  }

  /** This client's own real client did not start. Unless pinned, it lets another process try. */
  giveWay(): void {
    const { term } = this;
    if (!term || term.role === 'follower' || this.#settings.isLeader !== undefined) return;
    this.#restAfterTerm = backoff(this.#failures++, 200, 10_000);
    // The followers are told the error first.
    setImmediate(() => void term.close());
  }

  /** Begins a handover, and returns whether there is anyone to hand over to. */
  resign(): boolean {
    if (this.#settings.isLeader || !this.term?.hasSuccessor) return false;
    this.#restAfterTerm = HANDOVER;
    void detached(() => this.term!.close());
    return true;
  }

  async stop(): Promise<void> {
    this.#stopper.abort();
    await this.term?.close();
    await this.#running;
    await this.#leftovers;
  }

  async #run(): Promise<void> {
    const { signal } = this.#stopper;
    // The caller of `create()` gets to add its listeners first.
    await Promise.resolve();
    while (!signal.aborted) {
      try {
        const term = await this.#seek();
        if (term) await this.#serve(term);
      } catch (error) {
        if (signal.aborted) break;
        const isFinal = codeOf(error) === 'PORT_TAKEN';
        this.#meet(error, codeOf(error) === 'OLD_PEER');
        this.#elector.electionFailed(error, isFinal);
        if (isFinal) break;
        await pause(backoff(this.#failures++, 100, 2000), signal);
      }
    }
    this.#candidate.releasePort();
  }

  async #serve(term: Term): Promise<void> {
    this.term = term;
    try {
      this.#elector.termBegan(term);
      // Other clients in single mode may count on this one to start their host.
      if (!this.#stopper.signal.aborted || term.role === 'single') term.start();
      if (!this.#stopper.signal.aborted) await term.ended;
    } finally {
      this.#leftovers = Promise.all([this.#leftovers, term.close()]).then(() => {});
      const ending = await term.ended;
      this.term = undefined;
      if (this.#restAfterTerm > 0) this.#mayLeadAt = performance.now() + this.#restAfterTerm;
      this.#restAfterTerm = 0;
      this.#elector.termEnded(ending);
    }
    // What could not be read may well be sent again, so this is reported, and retried with a pause.
    const { cause } = await term.ended;
    if (codeOf(cause) === 'BAD_PACKET') throw unreadableLeader(this.#candidate.site, cause);
  }

  /** One attempt, and the pause that should follow it if it finds no leader. */
  async #seek(): Promise<Term | undefined> {
    const { singleMode, port, isLeader, allowUnauthenticated } = this.#settings;
    const { channelSettings } = this.#elector;
    const rest = Math.max(0, this.#mayLeadAt - performance.now());
    if (singleMode || port === 0) {
      if (rest > 0) return this.#notYet(rest);
      const makeHost = (): Host => this.#elector.makeHost();
      return this.#lead(singleMode ? await sharedSeat(channelSettings.identity, makeHost) : privateSeat(makeHost()));
    }

    const mayLead = isLeader !== false && rest === 0;
    const found = await this.#candidate.attempt(mayLead, isLeader === false ? LONGEST_VACANCY_WAIT : rest);
    const strikesToFail =
      found.is === 'seated' || (found.is === 'nobody' && !mayLead) ? 0 : (STRIKES_TO_FAIL[found.is] ?? 0);
    this.#strikes = strikesToFail === 0 ? 0 : this.#strikes + 1;
    this.#retries = found.is === 'retry' ? this.#retries + 1 : 0;
    if (this.#strikes < strikesToFail) return this.#notYet(2 ** this.#strikes - 2);
    switch (found.is) {
      case 'seated':
        return this.#lead(found.seat);
      case 'accepted':
        return this.#follow(found.connection, found.connection, found.pid, found.maxMessageSize);
      case 'nobody':
        // The port can be neither bound nor reached, as when an outgoing connection has it.
        if (isLeader) break;
        return this.#notYet(POLL);
      case 'vacant':
        return undefined;
      case 'retry':
        if (found.why) this.#meet(new ClusterError('FOLDER_UNUSABLE', found.why, channelSettings.site), true);
        return this.#notYet(Math.min(POLL, this.#retries));
      case 'old':
        if (allowUnauthenticated && !isLeader) {
          const { OldLeaderWire } = require('../transport/old_wire.js') as typeof import('../transport/old_wire.js');
          const wire = new OldLeaderWire(found.connection, channelSettings, found.answer);
          return this.#follow(found.connection, wire, undefined, Infinity);
        }
        found.connection.destroy();
    }
    const { site } = this.#candidate;
    const error = unusablePort(found, this.#settings, site);
    throw isLeader && found.is !== 'error'
      ? portTaken(this.#settings, site, found.is === 'here' ? undefined : error)
      : error;
  }

  /** An obstacle that is met again at each retry is logged once. */
  #meet(obstacle: unknown, isLogged: boolean): void {
    if (isLogged && codeOf(obstacle) !== codeOf(this.obstacle)) this.#elector.channelSettings.warn(messageOf(obstacle));
    this.obstacle = obstacle;
  }

  async #notYet(ms: number): Promise<undefined> {
    if (ms > 0) await pause(ms, this.#stopper.signal);
  }

  #lead(seat: Seat): Term {
    return new LeadingTerm(seat, this.#elector, this.#elector.codec);
  }

  #follow(connection: Connection, wire: Wire, pid: number | undefined, leaderLimit: number): Term {
    const { codec, channelSettings } = this.#elector;
    const { maxMessageSize, heartbeatInterval } = this.#settings;
    new Heartbeat(connection, wire, heartbeatInterval, ms => channelSettings.onStall(pid, ms));
    return new FollowingTerm(connection, wire, pid, Math.min(maxMessageSize, leaderLimit), this.#elector, codec);
  }
}
