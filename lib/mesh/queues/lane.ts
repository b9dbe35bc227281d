import { type Plan, type Ranking, unpackQuery } from '../query/parse.js';
import { best, match, ownerOf } from '../query/select.js';
import type { Consumer } from './consumer.js';
import type { Job } from './job.js';
import { Line } from './line.js';
import type { Queue } from './queue.js';

/** The jobs of a queue that share a query. The query runs when consumers change, never for each job. */
export class Lane {
  readonly queue: Queue;
  readonly query: string;
  readonly isKeyed: boolean;
  readonly plan: Plan;
  /** Its jobs in every state. */
  count = 0;
  matches: readonly Consumer[] = [];
  #ranking: Ranking | undefined;
  /** Jobs with no key wait here, and those with one while nobody matches. */
  #common = new Line([]);
  readonly #owned = new Map<Consumer, Line>();

  constructor(queue: Queue, query: string, isKeyed: boolean) {
    this.queue = queue;
    this.query = query;
    this.isKeyed = isKeyed;
    this.plan = unpackQuery(query);
  }

  get lines(): Line[] {
    return [this.#common, ...this.#owned.values()];
  }

  lineFor({ key }: Job): Line {
    const owner = key === null ? undefined : ownerOf(key, this.matches);
    if (!owner) return this.#common;
    let line = this.#owned.get(owner);
    if (!line) this.#owned.set(owner, (line = new Line([owner])));
    return line;
  }

  /** Of a line's takers with room: the selector's choice, then the one that holds least, then the longest unserved. */
  choose({ takers }: Line): Consumer | undefined {
    const ranking = this.#ranking;
    let chosen: Consumer | undefined;
    for (const taker of ranking ? best({ all: takers.filter(each => each.hasRoom), ranking }) : takers) {
      if (taker.hasRoom && (!chosen || (taker.held.size - chosen.held.size || taker.turn - chosen.turn) < 0)) {
        chosen = taker;
      }
    }
    return chosen;
  }

  rematch(subscribers: readonly Consumer[]): void {
    const found = match(this.plan, subscribers);
    const matches = this.isKeyed ? best(found) : found.all;
    this.#ranking = found.ranking;
    if (matches.length === this.matches.length && matches.every((each, index) => each === this.matches[index])) return;
    this.matches = matches;
    if (!this.isKeyed) this.#common.takers = matches;
    else for (const job of this.takeAll().sort((a, b) => a.id - b.id)) this.lineFor(job).add(job);
  }

  /** Removes the waiting jobs. */
  takeAll(): Job[] {
    const { lines } = this;
    this.#common = new Line(this.#common.takers);
    this.#owned.clear();
    for (const line of lines) line.takers = [];
    const jobs = ([] as Job[]).concat(...lines.map(line => line.list()));
    for (const job of jobs) job.index = -1;
    return jobs;
  }
}
