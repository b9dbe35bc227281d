import { ClusterError } from '../errors.js';

/** Names one change for good, so that sending it again does not apply it again. */
export interface Origin {
  /** At most 200 characters. Whoever knows the id can speak for the writer, so put the user's identity in it. */
  writer: string;
  /** Counts up from 1, in the order of sending. */
  seq: number;
  /** When it was first sent, by a server's clock. Give it with a repeat, which is then refused if too old to tell. */
  at?: number;
}

/** The changes `from` to `to` had this outcome, or none because they were never applied. */
type Note = [from: number, to: number, outcome: string | null];
/** Every change above `floor`, up to `seq`, was applied with an empty outcome unless a note says otherwise. */
type History = [seq: number, at: number, floor: number, notes: Note[]];
export type SavedWriters = [horizon: number, histories: [string, History][]];

const MAX_NOTES = 1024;
const MAX_AGE = 24 * 3600 * 1000;

export function checkOrigin({ writer, seq, at }: Origin): Origin {
  if (typeof writer !== 'string' || writer.length > 200 || !Number.isSafeInteger(seq) || seq < 1 || !((at ?? 0) >= 0)) {
    throw new ClusterError('BAD_ARGUMENT', 'an origin needs a writer of at most 200 characters and a seq from 1 up');
  }
  return { writer, seq, at: at === undefined ? at : Math.min(at, Date.now()) };
}

/** What each recent writer has had applied. The least recent are forgotten, past `limit` or after a day. */
export class Writers {
  readonly #limit: number;
  readonly #histories: Map<string, History>;
  /** No forgotten writer sent anything after this time. */
  #horizon: number;
  #latest: string | undefined;

  constructor(limit: number, [horizon, histories]: SavedWriters = [0, []]) {
    this.#limit = limit;
    this.#horizon = horizon;
    this.#histories = new Map(histories);
    this.#latest = histories.at(-1)?.[0];
  }

  lastSeq(writer: string): number {
    return this.#histories.get(writer)?.[0] ?? 0;
  }

  /** Undefined for a new change; for a repeat, its outcome, or the error to answer it with. */
  recall(writer: string, seq: number, at = Infinity): string | ClusterError | undefined {
    const history = this.#histories.get(writer);
    if (history ? seq > history[0] : at > this.#horizon) return undefined;
    if (!history || seq <= history[2]) {
      return new ClusterError('UNCONFIRMED', 'a change was sent again too late to tell whether it had been applied');
    }
    const note = history[3].find(([from, to]) => from <= seq && seq <= to);
    if (!note) return '';
    return note[2] ?? new ClusterError('NOT_APPLIED', 'a change was not applied, and its writer has moved on');
  }

  /** `heard` is the number up to which the writer has its answers, and so will not ask again. */
  record(writer: string, seq: number, at: number, outcome: string | null = '', heard = 0): void {
    const known = this.#histories.get(writer);
    const history = known ?? [0, at, 0, []];
    const notes = history[3];
    if (seq > history[0] + 1) notes.push([history[0] + 1, seq - 1, null]);
    if (outcome !== '') notes.push([seq, seq, outcome]);
    while (notes[0] && (notes[0][1] <= heard || notes.length > MAX_NOTES)) history[2] = notes.shift()![1];
    history[0] = seq;
    history[1] = Math.max(history[1], at);
    if (writer === this.#latest) return;
    this.#latest = writer;
    this.#histories.delete(writer);
    this.#histories.set(writer, history);
    if (!known) this.#forget(at - MAX_AGE);
  }

  save(): SavedWriters {
    return [this.#horizon, [...this.#histories]];
  }

  #forget(before: number): void {
    for (const [writer, [, at]] of this.#histories) {
      if (at >= before && this.#histories.size <= this.#limit) return;
      this.#histories.delete(writer);
      this.#horizon = Math.max(this.#horizon, at);
    }
  }
}
