import type { Member } from '../member.js';
import { Heap } from './heap.js';
import type { Job } from './job.js';
import type { Line } from './line.js';

interface Offer {
  line: Line;
  /** The id of the line's first job when last seen. Other consumers may have taken it since. */
  firstId: number;
  index: number;
}

/** Whatever its prefetch, a consumer is given no more once it holds this much. */
const MAX_HELD_SIZE = 8 * 2 ** 20;

/** One peer's subscription to one queue. */
export class Consumer {
  member: Member;
  /** 0 once it has unsubscribed, and only finishes what it holds. */
  prefetch = 0;
  ackDeadline = 0;
  /** The number of its last delivery, by which equals take turns. */
  turn = 0;
  readonly held = new Map<number, Job>();
  heldSize = 0;
  readonly #offers = new Map<Line, Offer>();
  readonly #oldest = new Heap<Offer>((a, b) => a.firstId < b.firstId);

  constructor(member: Member) {
    this.member = member;
  }

  get hasRoom(): boolean {
    return this.held.size < this.prefetch && this.heldSize < MAX_HELD_SIZE;
  }

  /** The line with the oldest job that it may take. Lines that it may not take from cost it nothing. */
  get nextLine(): Line | undefined {
    for (let offer; (offer = this.#oldest.first); this.notice(offer.line)) {
      if (offer.firstId === offer.line.first!.id) return offer.line;
    }
    return undefined;
  }

  /** The line has a new first job. */
  notice(line: Line): void {
    let offer = this.#offers.get(line);
    if (!offer) this.#offers.set(line, (offer = { line, firstId: 0, index: -1 }));
    offer.firstId = line.first!.id;
    this.#oldest.place(offer);
  }

  forget(line: Line): void {
    this.#oldest.remove(this.#offers.get(line)!);
    this.#offers.delete(line);
  }

  hold(job: Job): void {
    job.holder = this;
    this.held.set(job.id, job);
    this.heldSize += job.size;
  }

  drop(job: Job): void {
    job.holder = undefined;
    this.held.delete(job.id);
    this.heldSize -= job.size;
  }
}
