import { setTimeout as sleep } from 'node:timers/promises';
import type { Address } from './address.js';
import type { Refusal } from './brokers/connection.js';
import { Link } from './link.js';
import { Pace, Progress } from './pace.js';
import { ParcelWriter, sizeOf } from './parcel.js';
import type { Parcel } from './parcel.js';
import { weightOf } from './payload.js';
import { TopicTrie } from './trie.js';

/** How long a call waits here for the broker. Its caller does the long waiting, so that a leader can go at any time. */
const POLL_MS = 250;
/** How long a new leader holds publications, so that the last leader's other members are back to receive them. */
const REGROUP_MS = 150;
/** Messages are pushed at the end of the turn, or once this much has come. */
const FLUSH_WEIGHT = 96 * 1024;

export type Notice =
  | { is: 'down'; message: string }
  | { is: 'restored' }
  | { is: 'mark'; mark: number }
  | { is: 'refused'; pattern: string; reason: string };
export type Push = Parcel | Notice;

/** The call did nothing, for this reason, and can be made again. */
export interface Offline {
  offline: string;
}

/** A member's id alone, to receive its pushes, or with one of its patterns. */
export type Registration = [id: string, pattern?: string];

/** One open `PubSub`. */
interface Member {
  push?: (push: Push) => void;
  /** Its patterns, each with the broker's reason if it was refused. */
  patterns: Map<string, string | undefined>;
  /** Whether the broker may lack one of its patterns. */
  isUnconfirmed: boolean;
  progress: Progress;
}

/** The real client of a bus: it holds the link, and hands each message to the members that want it. */
export class Hub {
  readonly #link: Link;
  readonly #members = new Map<string, Member>();
  readonly #routes = new TopicTrie<Set<Member>>();
  readonly #pace = new Pace();
  #unflushed = new ParcelWriter<Buffer>();
  #unflushedWeight = 0;
  #isStarted = false;
  #regrouping: Promise<void> | undefined;

  constructor(address: Address, pingInterval: number) {
    this.#link = new Link(address, pingInterval, {
      message: (topic, payload) => this.#gather(topic, payload),
      refused: (pattern, reason) => {
        const members = this.#routes.get(pattern) ?? [];
        this.#routes.delete(pattern);
        for (const member of members) member.patterns.set(pattern, reason);
        this.#tell(members, { is: 'refused', pattern, reason });
      },
      down: ({ message }) => this.#tell(this.#members.values(), { is: 'down', message }),
      restored: () => this.#tell(this.#members.values(), { is: 'restored' }),
    });
  }

  /** A new member's first call. Rejects if an attempt to connect fails. */
  async greet(): Promise<Offline | undefined> {
    this.#isStarted = true;
    if (this.#link.isUp) return undefined;
    const outcome = this.#link.wait(POLL_MS);
    this.#link.dialNow();
    const failure = await outcome;
    if (failure) throw failure;
    return this.#offline();
  }

  subscribe([id, pattern]: Registration, push: (push: Push) => void): void {
    // A member that comes before any greeting comes from an earlier leader.
    if (!this.#isStarted) this.#regrouping = sleep(REGROUP_MS).then(() => (this.#regrouping = undefined));
    this.#isStarted = true;
    let member = this.#members.get(id);
    if (!member) {
      member = { patterns: new Map(), isUnconfirmed: false, progress: new Progress() };
      this.#members.set(id, member);
    }
    if (pattern === undefined) {
      member.push = push;
      return;
    }
    member.patterns.set(pattern, undefined);
    member.isUnconfirmed = true;
    this.#routes.set(pattern, (this.#routes.get(pattern) ?? new Set<Member>()).add(member));
    this.#link.want(pattern, true);
  }

  unSubscribe([id, pattern]: Registration): void {
    const member = this.#members.get(id);
    if (!member) return;
    if (pattern === undefined) member.push = undefined;
    else {
      member.patterns.delete(pattern);
      const members = this.#routes.get(pattern);
      if (members?.delete(member) && members.size === 0) {
        this.#routes.delete(pattern);
        this.#link.want(pattern, false);
      }
    }
    if (member.push || member.patterns.size > 0) return;
    this.#members.delete(id);
    this.#pace.reached(member.progress, Infinity);
  }

  /** A member's receipt for a `mark` notice. */
  reached(id: string, mark: number): void {
    const member = this.#members.get(id);
    if (member) this.#pace.reached(member.progress, mark);
  }

  /**
   * Resolves once the member's patterns are live and every earlier message has been pushed, to those of `patterns`
   * that the broker refused, with its reasons.
   */
  async confirm(id: string, patterns: string[]): Promise<Offline | [string, string][]> {
    if (!this.#link.isUp) await this.#link.wait(POLL_MS);
    const offline = this.#offline();
    if (offline) return offline;
    try {
      await this.#link.settle();
    } catch {
      return { offline: this.#link.failure.message };
    }
    this.#flush();
    const member = this.#members.get(id);
    if (member) member.isUnconfirmed = false;
    return patterns.flatMap(pattern => {
      const reason = member?.patterns.get(pattern);
      return reason === undefined ? [] : [[pattern, reason]];
    });
  }

  async send(id: string, parcel: Parcel): Promise<Offline | Refusal[]> {
    if (this.#regrouping) await this.#regrouping;
    if (this.#pace.isHeld) await this.#pace.wait(POLL_MS);
    if (!this.#link.isUp || this.#members.get(id)?.isUnconfirmed) {
      const outcome = await this.confirm(id, []);
      if ('offline' in outcome) return outcome;
    }
    const outcome = this.#offline() ?? (await this.#link.publish(parcel));
    this.#flush();
    return outcome;
  }

  close(): void {
    this.#flush();
    this.#link.close();
  }

  #offline(): Offline | undefined {
    return this.#link.isUp ? undefined : { offline: this.#link.failure.message };
  }

  #gather(topic: string, payload: Buffer): void {
    if (this.#unflushed.add(topic, payload) === 0) setImmediate(() => this.#flush());
    this.#unflushedWeight += weightOf(topic, payload);
    if (this.#unflushedWeight >= FLUSH_WEIGHT) this.#flush();
  }

  /** Matches each topic once. The members that want every message share one parcel. */
  #flush(): void {
    const all = this.#unflushed;
    if (all.topics.length === 0) return;
    this.#unflushed = new ParcelWriter();
    this.#unflushedWeight = 0;

    const wanted = new Map<Member, number>();
    const audiences = all.topics.map(topic => {
      const sets = this.#routes.match(topic);
      const audience = sets.length === 1 ? sets[0]! : new Set(sets.flatMap(members => [...members]));
      for (const member of audience) wanted.set(member, (wanted.get(member) ?? 0) + 1);
      return audience;
    });
    const parts = new Map<Member, ParcelWriter<Buffer>>();
    for (const [member, count] of wanted) if (count < all.topics.length) parts.set(member, new ParcelWriter());
    if (parts.size > 0) {
      all.forEach((index, payload) => {
        for (const member of audiences[index]!) parts.get(member)?.add(all.topics[index]!, payload);
      });
    }
    let whole: Parcel | undefined;
    for (const member of wanted.keys()) this.#push(member, parts.get(member)?.finish() ?? (whole ??= all.finish()));
  }

  #push({ push, progress }: Member, parcel: Parcel): void {
    push?.(parcel);
    const mark = this.#pace.sent(progress, sizeOf(parcel));
    if (mark !== undefined) push?.({ is: 'mark', mark });
  }

  #tell(members: Iterable<Member>, notice: Notice): void {
    this.#flush();
    for (const member of members) member.push?.(notice);
  }
}
