import type { JobBody, JobSpec } from './job.js';

/** As stored; `queue` is the namespace, a slash, then the name. Changing what one means needs a new FORMAT. */
export type Command =
  | ['add', queue: string, maxDepth: number, spec: JobSpec]
  /** A prefetch of 0 unsubscribes. */
  | ['subscribe', queue: string, prefetch: number, ackDeadline: number]
  | Verdict
  | ['retry' | 'discard', queue: string, ids: number[] | null]
  | ['purge', queue: string]
  /** The peer is closing. */
  | ['quit']
  /** A leader's own: deadlines or delays have ended. */
  | ['tick'];

/** A consumer's word on one delivery. The result is false if that delivery is over. */
export type Verdict =
  | ['ack', queue: string, id: number, delivery: number]
  | ['nack', queue: string, id: number, delivery: number, reason: string, delay: number | null | false]
  | ['extend', queue: string, id: number, delivery: number, ms: number | null];

export type Question = ['stats', namespace: string] | ['dead', queue: string, offset: number, limit: number];

/** An event of a consumer's feed. The snapshot is a list of them: all that it holds. */
export type Delivery = [delivery: number, queue: string, id: number, attempt: number, body: JobBody];
export type DeadJob = [id: number, query: string, key: string | null, body: string, attempts: number, reason: string];
