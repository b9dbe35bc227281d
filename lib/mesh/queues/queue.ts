import { ClusterError } from '../../errors.js';
import { deepEqual, getOwn } from '../../state/json.js';
import type { Member } from '../member.js';
import type { QueueStats } from '../types.js';
import { Consumer } from './consumer.js';
import type { Heap } from './heap.js';
import { Job, type JobSpec } from './job.js';
import { Lane } from './lane.js';
import type { Line } from './line.js';

/** What the queues of a mesh share. */
export interface Depot {
  /** The time of the command that is being applied. */
  now: number;
  lastTurn: number;
  size: number;
  /** The jobs that are held or delayed, the earliest due first. */
  readonly timers: Heap<Job>;
  delivered(job: Job): void;
}

const MAX_LANES = 100_000;
const MAX_BACKOFF = 3_600_000;
/** A lane's parsed query and lines weigh about this much, and this many times its text. */
const LANE_OVERHEAD = 1024;
const LANE_WEIGHT = 4;

function laneName(query: string, isKeyed: boolean): string {
  return isKeyed ? `key ${query}` : query;
}

/**
 * One queue. Between commands no waiting job has a taker with room. Every choice follows from ids, turns and the order
 * of subscribing, all of which a snapshot keeps, so a leader that loads one decides as a leader that read the whole log.
 */
export class Queue {
  readonly name: string;
  readonly consumers = new Map<string, Consumer>();
  readonly lanes = new Map<string, Lane>();
  readonly delayed = new Set<Job>();
  readonly dead = new Map<number, [job: Job, reason: string]>();
  depth = 0;
  readonly #depot: Depot;
  /** The lanes whose query reads each top-level key of the metadata. */
  readonly #readers = new Map<string, Set<Lane>>();
  #subscribers: Consumer[] = [];

  constructor(name: string, depot: Depot) {
    this.name = name;
    this.#depot = depot;
  }

  /** A job that is in no state yet. */
  create(id: number, spec: JobSpec): Job {
    const job = new Job(id, this.#lane(spec[0], spec[1] !== null), spec);
    job.lane.count++;
    this.depth++;
    this.#depot.size += job.size;
    return job;
  }

  /** Returns false if it was dropped. */
  add(job: Job): boolean {
    const { lane } = job;
    if (lane.plan.droppable && lane.matches.length === 0) {
      this.#delete(job);
      return false;
    }
    const line = lane.lineFor(job);
    const taker = line.size === 0 ? lane.choose(line) : undefined;
    if (taker) this.#deliver(job, taker);
    else line.add(job);
    return true;
  }

  /** A prefetch of 0 unsubscribes. */
  subscribe(member: Member, prefetch: number, ackDeadline: number): void {
    this.#retire(this.admit(member, prefetch, ackDeadline));
  }

  admit(member: Member, prefetch: number, ackDeadline: number): Consumer {
    const consumer = this.consumers.get(member.id) ?? new Consumer(member);
    this.consumers.set(member.id, Object.assign(consumer, { prefetch, ackDeadline }));
    this.#subscribers = [...this.consumers.values()].filter(each => each.prefetch > 0);
    for (const lane of this.lanes.values()) lane.rematch(this.#subscribers);
    return consumer;
  }

  /** Ends a subscription, and takes back what it holds. A reason makes that a failed attempt. */
  dismiss(consumer: Consumer, reason?: string): void {
    this.subscribe(consumer.member, 0, consumer.ackDeadline);
    for (const job of [...consumer.held.values()].sort((a, b) => a.id - b.id)) {
      if (reason !== undefined) this.fail(job, reason, 0);
      else this.wait(this.#takeBack(job));
    }
  }

  update(consumer: Consumer, member: Member): void {
    const before = consumer.member.metadata;
    consumer.member = member;
    for (const [key, lanes] of this.#readers) {
      if (deepEqual(getOwn(before, key), getOwn(member.metadata, key))) continue;
      for (const lane of lanes) lane.rematch(this.#subscribers);
    }
  }

  /** Only the job's holder gains room, so only it needs filling. */
  ack(job: Job): void {
    const holder = job.holder!;
    this.#delete(this.#takeBack(job));
    for (let line; holder.hasRoom && (line = holder.nextLine);) this.#deliver(line.take(), holder);
  }

  /** A `delay` of null means the job's backoff, and false means no more attempts. */
  fail(job: Job, reason: string, delay: number | null | false): void {
    this.#takeBack(job);
    if (++job.failures >= job.attempts || delay === false) return void this.dead.set(job.id, [job, reason]);
    delay ??= Math.min(job.backoff * 2 ** Math.min(job.failures - 1, 32), MAX_BACKOFF);
    if (delay === 0) return this.wait(job);
    this.delayed.add(job);
    this.schedule(job, this.#depot.now + delay);
  }

  /** The job's deadline or delay has ended. */
  expire(job: Job): void {
    if (job.holder) return this.fail(job, 'the acknowledgement deadline passed', null);
    this.#depot.timers.remove(job);
    this.delayed.delete(job);
    this.wait(job);
  }

  wait(job: Job): void {
    job.lane.lineFor(job).add(job);
  }

  schedule(job: Job, due: number): void {
    job.due = due;
    this.#depot.timers.place(job);
  }

  /** Retries or deletes dead letters, and returns how many. */
  resolveDead(ids: number[] | null, retry: boolean): number {
    const before = this.dead.size;
    for (const id of ids ?? this.dead.keys()) {
      const job = this.dead.get(id)?.[0];
      if (!job) continue;
      this.dead.delete(id);
      job.failures = 0;
      if (retry) this.wait(job);
      else this.#delete(job);
    }
    return before - this.dead.size;
  }

  purge(): number {
    const before = this.depth;
    for (const lane of this.lanes.values()) for (const job of lane.takeAll()) this.#delete(job);
    return before - this.depth;
  }

  /** Hands out waiting jobs, oldest first, until none has a taker with room. */
  dispatch(): void {
    for (let takers = this.#subscribers; ;) {
      takers = takers.filter(taker => taker.hasRoom && taker.nextLine);
      let oldest: Line | undefined;
      for (const { nextLine } of takers) if (!oldest || nextLine!.first!.id < oldest.first!.id) oldest = nextLine;
      if (!oldest) return;
      const job = oldest.take();
      this.#deliver(job, job.lane.choose(oldest)!);
    }
  }

  stats(queue: string): QueueStats {
    const stats = { queue, waiting: 0, unmatched: 0, active: 0, delayed: this.delayed.size, dead: this.dead.size };
    for (const { held } of this.consumers.values()) stats.active += held.size;
    for (const lane of this.lanes.values()) {
      for (const { size, takers } of lane.lines) {
        stats.waiting += size;
        if (takers.length === 0) stats.unmatched += size;
      }
    }
    return { ...stats, consumers: this.#subscribers.length };
  }

  #deliver(job: Job, consumer: Consumer): void {
    job.delivery = consumer.turn = ++this.#depot.lastTurn;
    consumer.hold(job);
    this.schedule(job, this.#depot.now + consumer.ackDeadline);
    this.#depot.delivered(job);
  }

  #takeBack(job: Job): Job {
    const holder = job.holder!;
    holder.drop(job);
    this.#depot.timers.remove(job);
    this.#retire(holder);
    return job;
  }

  #retire({ prefetch, held, member }: Consumer): void {
    if (prefetch === 0 && held.size === 0) this.consumers.delete(member.id);
  }

  #lane(query: string, isKeyed: boolean): Lane {
    let lane = this.lanes.get(laneName(query, isKeyed));
    if (lane) return lane;
    if (this.lanes.size >= MAX_LANES) {
      throw new ClusterError('QUEUE_FULL', `the queue "${this.name}" holds ${MAX_LANES} different queries already`);
    }
    this.lanes.set(laneName(query, isKeyed), (lane = new Lane(this, query, isKeyed)));
    for (const key of lane.plan.reads) this.#readers.set(key, (this.#readers.get(key) ?? new Set<Lane>()).add(lane));
    this.#depot.size += LANE_OVERHEAD + LANE_WEIGHT * query.length;
    lane.rematch(this.#subscribers);
    return lane;
  }

  #delete({ lane, size }: Job): void {
    this.depth--;
    this.#depot.size -= size;
    if (--lane.count > 0) return;
    this.lanes.delete(laneName(lane.query, lane.isKeyed));
    this.#depot.size -= LANE_OVERHEAD + LANE_WEIGHT * lane.query.length;
    for (const key of lane.plan.reads) {
      const lanes = this.#readers.get(key);
      if (lanes?.delete(lane) && lanes.size === 0) this.#readers.delete(key);
    }
  }
}
