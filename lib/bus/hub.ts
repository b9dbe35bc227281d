import { setTimeout as sleep } from 'node:timers/promises';
import type { Address } from './address.js';
import type { Messages, Refusal } from './brokers/connection.js';
import { Link } from './link.js';
import { Pace, Progress } from './pace.js';
import { weightOf } from './payload.js';
import { TopicTrie } from './trie.js';

/** How long a call waits here for the broker. Its caller does the long waiting, so that a leader can go at any time. */
const POLL_MS = 250;
/** How long a new leader holds publications, so that the last leader's other members are back to receive them. */
const REGROUP_MS = 150;
/** Messages are pushed at the end of the turn, or once this much has come. */
const FLUSH_WEIGHT = 64 * 1024;

export type Notice =
  | { is: 'down'; message: string }
  | { is: 'restored' }
  | { is: 'mark'; mark: number }
  | { is: 'refused'; pattern: string; reason: string };
export type Push = Messages | Notice;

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
  outgoing: Messages;
  outgoingWeight: number;
  progress: Progress;
  /** The number of the last message that it was given, so that overlapping patterns add no copy. */
  lastMessage: number;
}

/** The real client of a bus: it holds the link, and hands each message to the members that want it. */
export class Hub {
  readonly #link: Link;
  readonly #members = new Map<string, Member>();
  readonly #routes = new TopicTrie<Set<Member>>();
  readonly #pace = new Pace();
  #unflushed: Member[] = [];
  #unflushedWeight = 0;
  #messageCount = 0;
  #isStarted = false;
  #regrouping: Promise<void> | undefined;

  constructor(address: Address, pingInterval: number) {
    this.#link = new Link(address, pingInterval, {
      message: (topic, text) => this.#route(topic, text),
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
      member = {
        patterns: new Map(),
        isUnconfirmed: false,
        outgoing: [],
        outgoingWeight: 0,
        progress: new Progress(),
        lastMessage: 0,
      };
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

  async send(id: string, messages: Messages): Promise<Offline | Refusal[]> {
    if (this.#regrouping) await this.#regrouping;
    if (this.#pace.isHeld) await this.#pace.wait(POLL_MS);
    if (!this.#link.isUp || this.#members.get(id)?.isUnconfirmed) {
      const outcome = await this.confirm(id, []);
      if ('offline' in outcome) return outcome;
    }
    const outcome = this.#offline() ?? (await this.#link.publish(messages));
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

  #route(topic: string, text: string): void {
    const number = ++this.#messageCount;
    const weight = weightOf(topic, text);
    for (const members of this.#routes.match(topic)) {
      for (const member of members) {
        if (member.lastMessage === number) continue;
        member.lastMessage = number;
        member.outgoingWeight += weight;
        if (member.outgoing.push(topic, text) > 2) continue;
        if (this.#unflushed.push(member) === 1) setImmediate(() => this.#flush());
      }
    }
    this.#unflushedWeight += weight;
    if (this.#unflushedWeight >= FLUSH_WEIGHT) this.#flush();
  }

  #flush(): void {
    const members = this.#unflushed;
    this.#unflushed = [];
    this.#unflushedWeight = 0;
    for (const member of members) {
      const { outgoing } = member;
      const mark = this.#pace.sent(member.progress, member.outgoingWeight);
      member.outgoing = [];
      member.outgoingWeight = 0;
      member.push?.(outgoing);
      if (mark !== undefined) member.push?.({ is: 'mark', mark });
    }
  }

  #tell(members: Iterable<Member>, notice: Notice): void {
    this.#flush();
    for (const member of members) member.push?.(notice);
  }
}
