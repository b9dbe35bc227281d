import type { Connection } from '../../redis/connection.js';
import type { Script } from '../../redis/script.js';
import { hasExited, placeOfProcess } from '../engine/roster.js';
import type { Relay } from './redis_relay.js';
import { BEAT, RELEASE } from './redis_scripts.js';

export type Run = <Results extends unknown[]>(on: Connection, script: Script, ...args: string[]) => Promise<Results>;
type Member = [host: string, pid: number, place: string];

interface Absence {
  askedAt: number;
  /** Until a beat has confirmed it, the host may only be newer than our list. */
  isConfirmed: boolean;
  wasHere: boolean;
}

export const BEAT_INTERVAL = 1000;
/** With a beat to notice and the engine's grace of 3 s, a dead host's peers are gone within 10 s. */
const LEASE = 5000;
/** A host that nobody has asked about for this long has no peers left. */
const FORGET_AFTER = 60_000;

/** This leader's lease, and what it knows of the others'. */
export class Leases {
  readonly #run: Run;
  readonly #relay: Relay;
  readonly #place = placeOfProcess();
  readonly #self: string;
  #alive = new Map<string, Member>();
  readonly #missing = new Map<string, Absence>();
  #roll = '';
  #doubtUntil = 0;

  constructor(host: string, run: Run, relay: Relay) {
    this.#run = run;
    this.#relay = relay;
    this.#self = JSON.stringify([host, process.pid, this.#place] satisfies Member);
  }

  isAlive(host: string): boolean {
    if (this.#alive.has(host)) return true;
    const missing = this.#missing.get(host) ?? this.#miss(host, false);
    missing.askedAt = performance.now();
    return !missing.wasHere && (!missing.isConfirmed || missing.askedAt < this.#doubtUntil);
  }

  wasHere(host: string): boolean {
    return this.#missing.get(host)?.wasHere ?? false;
  }

  /** The outage may have been the server's, so the others get a whole lease to come back too. */
  reconnected(): void {
    this.#roll = '';
    this.#doubtUntil = performance.now() + LEASE;
  }

  async beat(connection: Connection): Promise<void> {
    const asked = [...this.#missing.values()];
    const [roll, members] = await this.#run<[string, string[] | null]>(
      connection,
      BEAT,
      this.#self,
      String(LEASE),
      this.#roll,
    );
    this.#roll = roll;
    if (members) {
      const earlier = this.#alive;
      this.#alive = new Map(members.map(text => JSON.parse(text) as Member).map(member => [member[0], member]));
      for (const host of earlier.keys()) if (!this.#alive.has(host)) this.#miss(host, true);
    }
    for (const missing of asked) missing.isConfirmed = true;
    for (const [host, { askedAt }] of this.#missing) {
      if (this.#alive.has(host) || performance.now() - askedAt > FORGET_AFTER) this.#missing.delete(host);
    }
    await this.#buryPredecessors(connection);
  }

  async release(connection: Connection): Promise<void> {
    await this.#run(connection, RELEASE, this.#self);
  }

  /** A leader that died on this machine need not be waited for. Machines can share a name, so Redis must agree. */
  async #buryPredecessors(connection: Connection): Promise<void> {
    for (const member of this.#alive.values()) {
      const [host, pid, place] = member;
      if (place !== this.#place || !hasExited(pid) || (await this.#relay.isListening(connection, host))) continue;
      await this.#run(connection, RELEASE, JSON.stringify(member));
      this.#alive.delete(host);
      this.#miss(host, true).wasHere = true;
    }
  }

  #miss(host: string, isConfirmed: boolean): Absence {
    const missing = { askedAt: performance.now(), isConfirmed, wasHere: false };
    this.#missing.set(host, missing);
    return missing;
  }
}
