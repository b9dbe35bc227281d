import type { Consumer } from './consumer.js';
import type { Lane } from './lane.js';

/** What a producer gives. `body` is the JSON text of a `JobBody`, which a leader never reads. */
export type JobSpec = [query: string, key: string | null, body: string, attempts: number, backoff: number];
export type JobBody = [application: string, clientId: string, nonce: string | null, payload: unknown];

/** About what a job weighs in memory besides its text. */
const OVERHEAD = 160;

export function sizeOf(body: string, key: string | null): number {
  return body.length + (key?.length ?? 0) + OVERHEAD;
}

/** One message. It is waiting in a line, held by a consumer, delayed, or dead. */
export class Job {
  readonly id: number;
  readonly lane: Lane;
  readonly key: string | null;
  readonly body: string;
  readonly attempts: number;
  readonly backoff: number;
  failures = 0;
  /** When its holder's deadline or its delay ends. */
  due = 0;
  /** Numbers the delivery that is under way, so that an answer to an earlier one counts for nothing. */
  delivery = 0;
  holder: Consumer | undefined = undefined;
  index = -1;

  constructor(id: number, lane: Lane, [, key, body, attempts, backoff]: JobSpec) {
    this.id = id;
    this.lane = lane;
    this.key = key;
    this.body = body;
    this.attempts = attempts;
    this.backoff = backoff;
  }

  get size(): number {
    return sizeOf(this.body, this.key);
  }
}
