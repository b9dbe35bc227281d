import { ClusterError } from '../../errors.js';
import type { Caller, Context, Machine, Peer, PeerEvent, Watch } from '../../state/engine/machine.js';
import { noSuchPeer } from '../../state/engine/peers.js';
import type { Json } from '../../state/json.js';
import { memberOf } from '../member.js';
import type { QueueStats } from '../types.js';
import { Alarm } from './alarm.js';
import type { Command, DeadJob, Question, Verdict } from './commands.js';
import { Heap } from './heap.js';
import { type Job, type JobSpec, sizeOf } from './job.js';
import { type Depot, Queue } from './queue.js';
import { queueLoader, type QueueRecord, saveQueue } from './snapshot.js';

type Saved = ['counters', lastId: number, lastTurn: number] | ['queue', name: string] | QueueRecord;

/** Of all queues together. Each leader holds them in memory. */
const MAX_SIZE = 2 ** 29;
const MAX_PAGE_SIZE = 2 ** 24;

function deliveryText({ delivery, lane, id, failures, body }: Job): string {
  return `[${delivery},${JSON.stringify(lane.queue.name)},${id},${failures + 1},${body}]`;
}

/** Every queue of a mesh. Who gets a job is decided as the log is applied, so all leaders agree without talking. */
export class Queues implements Machine, Depot {
  now = 0;
  lastTurn = 0;
  size = 0;
  readonly timers = new Heap<Job>((a, b) => (a.due - b.due || a.id - b.id) < 0);
  readonly #context: Context;
  readonly #queues = new Map<string, Queue>();
  /** The names of the queues that each peer has subscribed to, and may still hold jobs of. */
  readonly #subscribed = new Map<string, Set<string>>();
  readonly #feeds = new Map<string, (text: string) => void>();
  #alarm: Alarm | undefined;
  #lastId = 0;
  #loading: [name: string, load: (record: QueueRecord) => void] | undefined;

  constructor(context: Context) {
    this.#context = context;
  }

  start(): void {
    this.#alarm = new Alarm(
      () => this.timers.first?.due,
      () => this.#context.submit('queues', ['tick'] satisfies Command),
    );
    this.#alarm.set();
  }

  stop(): void {
    this.#alarm?.stop();
  }

  apply(stored: Json, peer: string, time: number): unknown {
    this.now = time;
    const result = this.#run(stored as Command, peer);
    this.#alarm?.set();
    return result;
  }

  onPeer(event: PeerEvent, peer: Peer, time: number): void {
    if (!this.#subscribed.has(peer.id)) return;
    this.now = time;
    if (event === 'leave') this.#dismiss(peer.id, 'its consumer died');
    else if (event === 'update') {
      for (const queue of this.#queuesOf(peer.id)) {
        queue.update(queue.consumers.get(peer.id)!, memberOf(peer));
        queue.dispatch();
      }
    }
    this.#alarm?.set();
  }

  delivered(job: Job): void {
    this.#feeds.get(job.holder!.member.id)?.(deliveryText(job));
  }

  watch(_topic: Json, { id }: Caller, emit: (text: string) => void): Watch {
    this.#feeds.set(id, emit);
    const held = this.#queuesOf(id).flatMap(queue => [...queue.consumers.get(id)!.held.values()]);
    return {
      snapshot: held.sort((a, b) => a.delivery - b.delivery).map(deliveryText),
      stop: () => this.#feeds.get(id) === emit && this.#feeds.delete(id),
    };
  }

  call(request: unknown): QueueStats[] | DeadJob[] {
    const question = request as Question;
    if (question[0] === 'dead') return this.#deadJobs(question[1], question[2], question[3]);
    const prefix = `${question[1]}/`;
    const names = [...this.#queues.keys()].filter(name => name.startsWith(prefix)).sort();
    return names.map(name => this.#queues.get(name)!.stats(name.slice(prefix.length)));
  }

  *save(): Iterable<Saved> {
    yield ['counters', this.#lastId, this.lastTurn];
    for (const [name, queue] of this.#queues) {
      yield ['queue', name];
      yield* saveQueue(queue);
    }
  }

  load(stored: Json): void {
    const record = stored as Saved;
    if (record[0] === 'counters') [, this.#lastId, this.lastTurn] = record;
    else if (record[0] === 'queue')
      this.#loading = [record[1], queueLoader(this.#open(record[1]), this.#context.peers)];
    else {
      if (record[0] === 'consumer') this.#noteSubscription(record[1], this.#loading![0]);
      this.#loading![1](record);
    }
  }

  #run(command: Command, peer: string): unknown {
    if (command[0] === 'tick') return this.#tick();
    if (command[0] === 'quit') return this.#dismiss(peer);
    const queue = this.#open(command[1]);
    try {
      switch (command[0]) {
        case 'add':
          return this.#add(queue, command[2], command[3]);
        case 'ack':
        case 'nack':
        case 'extend':
          return this.#judge(queue, command, peer);
        case 'subscribe':
          return this.#subscribe(queue, peer, command[2], command[3]);
        case 'purge':
          return queue.purge();
        case 'retry':
        case 'discard': {
          const count = queue.resolveDead(command[2], command[0] === 'retry');
          queue.dispatch();
          return count;
        }
      }
    } finally {
      this.#closeIfUnused(queue);
    }
  }

  #add(queue: Queue, maxDepth: number, spec: JobSpec): number | undefined {
    if (queue.depth >= maxDepth) {
      const content = `${queue.depth} messages, ${queue.dead.size} of them dead letters`;
      throw new ClusterError('QUEUE_FULL', `the queue "${queue.name}" holds ${content}, and maxDepth is ${maxDepth}`);
    }
    if (this.size + sizeOf(spec[2], spec[1]) > MAX_SIZE) {
      throw new ClusterError('QUEUE_FULL', `the queues of this mesh hold their limit of ${MAX_SIZE / 2 ** 20} MiB`);
    }
    return queue.add(queue.create(this.#lastId + 1, spec)) ? ++this.#lastId : undefined;
  }

  #judge(queue: Queue, verdict: Verdict, peer: string): false | undefined {
    const job = queue.consumers.get(peer)?.held.get(verdict[2]);
    if (job?.delivery !== verdict[3]) return false;
    if (verdict[0] === 'ack') queue.ack(job);
    else if (verdict[0] === 'extend') queue.schedule(job, this.now + (verdict[4] ?? job.holder!.ackDeadline));
    else {
      queue.fail(job, verdict[4], verdict[5]);
      queue.dispatch();
    }
    return undefined;
  }

  #subscribe(queue: Queue, id: string, prefetch: number, ackDeadline: number): void {
    const consumer = queue.consumers.get(id);
    if (prefetch === 0 && !consumer) return;
    const peer = this.#context.peers.get(id);
    if (!peer) throw noSuchPeer(id);
    queue.subscribe(memberOf(peer), prefetch, ackDeadline || consumer!.ackDeadline);
    queue.dispatch();
    if (prefetch > 0) this.#noteSubscription(id, queue.name);
    else this.#queuesOf(id);
  }

  #tick(): void {
    const touched = new Set<Queue>();
    for (let job; (job = this.timers.first) && job.due <= this.now;) {
      touched.add(job.lane.queue);
      job.lane.queue.expire(job);
    }
    for (const queue of touched) queue.dispatch();
  }

  #dismiss(peer: string, reason?: string): void {
    for (const queue of this.#queuesOf(peer)) {
      queue.dismiss(queue.consumers.get(peer)!, reason);
      queue.dispatch();
      this.#closeIfUnused(queue);
    }
    this.#subscribed.delete(peer);
  }

  #deadJobs(name: string, offset: number, limit: number): DeadJob[] {
    const page: DeadJob[] = [];
    let size = 0;
    for (const [job, reason] of this.#queues.get(name)?.dead.values() ?? []) {
      if (offset-- > 0) continue;
      page.push([job.id, job.lane.query, job.key, job.body, job.failures, reason]);
      if (page.length === limit || (size += job.size + job.lane.query.length) >= MAX_PAGE_SIZE) break;
    }
    return page;
  }

  #noteSubscription(peer: string, queue: string): void {
    this.#subscribed.set(peer, (this.#subscribed.get(peer) ?? new Set<string>()).add(queue));
  }

  /** By name, an order that is the same on every leader. It forgets the queues that the peer is done with. */
  #queuesOf(peer: string): Queue[] {
    const names = this.#subscribed.get(peer) ?? new Set<string>();
    for (const name of names) if (!this.#queues.get(name)?.consumers.has(peer)) names.delete(name);
    return [...names].sort().map(name => this.#queues.get(name)!);
  }

  #open(name: string): Queue {
    let queue = this.#queues.get(name);
    if (!queue) this.#queues.set(name, (queue = new Queue(name, this)));
    return queue;
  }

  #closeIfUnused({ name, depth, consumers }: Queue): void {
    if (depth === 0 && consumers.size === 0) this.#queues.delete(name);
  }
}
