import type { Consumer } from './consumer.js';
import { Heap } from './heap.js';
import type { Job } from './job.js';

/** Waiting jobs that the same consumers may take, oldest first. */
export class Line {
  size = 0;
  #takers: readonly Consumer[];
  /** Those that came in order, from `#start` on. */
  #jobs: (Job | undefined)[] = [];
  #start = 0;
  /** Those that came back after later ones. */
  readonly #returned = new Heap<Job>((a, b) => a.id < b.id);

  constructor(takers: readonly Consumer[]) {
    this.#takers = takers;
  }

  get takers(): readonly Consumer[] {
    return this.#takers;
  }

  set takers(takers: readonly Consumer[]) {
    if (this.size > 0) for (const taker of this.#takers) taker.forget(this);
    this.#takers = takers;
    if (this.size > 0) for (const taker of takers) taker.notice(this);
  }

  get first(): Job | undefined {
    const next = this.#jobs[this.#start];
    const returned = this.#returned.first;
    return returned && (!next || returned.id < next.id) ? returned : next;
  }

  add(job: Job): void {
    if (job.id > (this.#jobs.at(-1)?.id ?? 0)) this.#jobs.push(job);
    else this.#returned.place(job);
    this.size++;
    if (this.first === job) for (const taker of this.#takers) taker.notice(this);
  }

  take(): Job {
    const job = this.first!;
    if (job.index >= 0) this.#returned.remove(job);
    else {
      this.#jobs[this.#start++] = undefined;
      if (this.#start * 2 >= this.#jobs.length) [this.#jobs, this.#start] = [this.#jobs.slice(this.#start), 0];
    }
    if (--this.size === 0) for (const taker of this.#takers) taker.forget(this);
    return job;
  }

  /** In no promised order. */
  list(): Job[] {
    return (this.#jobs.slice(this.#start) as Job[]).concat(this.#returned.items);
  }
}
