import type { PeerDirectory } from '../../state/engine/machine.js';
import { memberOf } from '../member.js';
import type { Job } from './job.js';
import type { Queue } from './queue.js';

/** Nothing for a job that is waiting. */
type Standing =
  [] | ['held', due: number, peer: string, delivery: number] | ['delayed', due: number] | ['dead', string];
type SavedJob = [id: number, key: string | null, body: string, attempts: number, backoff: number, failures: number];

/** A job has the query of the last 'query' record before it. */
export type QueueRecord =
  | ['consumer', peer: string, prefetch: number, ackDeadline: number, turn: number]
  | ['query', text: string]
  | ['jobs', [...SavedJob, ...Standing][]];

const RECORD_SIZE = 2 ** 16;

/** Lists of jobs, each with the way to tell a job's standing. */
function* groupsOf(queue: Queue): Iterable<[Iterable<Job>, ((job: Job) => Standing)?]> {
  for (const [peer, { held }] of queue.consumers) yield [held.values(), job => ['held', job.due, peer, job.delivery]];
  yield [queue.delayed, job => ['delayed', job.due]];
  yield [Array.from(queue.dead.values(), ([job]) => job), job => ['dead', queue.dead.get(job.id)![1]]];
  for (const lane of queue.lanes.values()) for (const line of lane.lines) yield [line.list()];
}

export function* saveQueue(queue: Queue): Iterable<QueueRecord> {
  for (const [peer, each] of queue.consumers) yield ['consumer', peer, each.prefetch, each.ackDeadline, each.turn];
  let query: string | undefined;
  let jobs: [...SavedJob, ...Standing][] = [];
  let size = 0;
  for (const [group, standingOf] of groupsOf(queue)) {
    for (const job of group) {
      if (job.lane.query !== query || size >= RECORD_SIZE) {
        if (size > 0) yield ['jobs', jobs];
        if (job.lane.query !== query) yield ['query', (query = job.lane.query)];
        [jobs, size] = [[], 0];
      }
      const saved: SavedJob = [job.id, job.key, job.body, job.attempts, job.backoff, job.failures];
      jobs.push(standingOf ? [...saved, ...standingOf(job)] : saved);
      size += job.size;
    }
  }
  if (size > 0) yield ['jobs', jobs];
}

/** Returns the function that takes the records of `saveQueue`, in order. */
export function queueLoader(queue: Queue, peers: PeerDirectory): (record: QueueRecord) => void {
  let query = '';
  return record => {
    if (record[0] === 'query') query = record[1];
    else if (record[0] === 'consumer')
      queue.admit(memberOf(peers.get(record[1])!), record[2], record[3]).turn = record[4];
    else for (const saved of record[1]) loadJob(queue, query, saved);
  };
}

function loadJob(queue: Queue, query: string, saved: [...SavedJob, ...Standing]): void {
  const [id, key, body, attempts, backoff, failures] = saved;
  const job = queue.create(id, [query, key, body, attempts, backoff]);
  job.failures = failures;
  if (saved.length === 6) return queue.wait(job);
  if (saved[6] === 'dead') return void queue.dead.set(id, [job, saved[7]]);
  queue.schedule(job, saved[7]);
  if (saved[6] === 'delayed') return void queue.delayed.add(job);
  job.delivery = saved[9];
  queue.consumers.get(saved[8])!.hold(job);
}
