import type { Caller, Letter, Watch } from './machine.js';

/** What a leader tells a peer unasked. */
export type News =
  /** A JSON list of events, and for each its feed's number and its size. One text is much quicker than many. */
  | ['feeds', events: string, labels: number[]]
  | ['letter', Letter]
  | ['left', peer: string]
  | ['reachable', boolean]
  | ['witness', string]
  /** Attach again: the peer's feeds have ended, or it has been removed from the registry. */
  | ['again']
  | ['error', unknown];

/** The start of a long text, and the number under which the rest can be fetched. */
export type Part = [text: string, rest?: number];

const PUSH_SIZE = 2 ** 18;
const PART_SIZE = 2 ** 20;

/** The leader's side of one connected peer. */
export class Attachment {
  /** Set from `attach` on, until the peer must attach again. */
  caller: Caller | undefined;
  /** Tries again to join, after the storage refused. */
  retryJoin: (() => void) | undefined;
  /** What must wait for the peer's latest write, while that is being stored. */
  afterWrite: (() => void)[] | undefined;
  readonly watches = new Map<number, Watch>();
  readonly #listener: (news: News) => void;
  readonly #rests = new Map<number, string>();
  #reads = new Set<() => void>();
  #parts = 0;
  #events: string[] = [];
  #labels: number[] = [];
  #size = 0;

  constructor(listener: (news: News) => void) {
    this.#listener = listener;
  }

  /** The flush is queued before the write that caused the event is answered, so a writer sees its own change first. */
  emit(feed: number, text: string): void {
    this.#labels.push(feed, text.length);
    if (this.#events.push(text) === 1) queueMicrotask(() => this.#flush());
    if ((this.#size += text.length) >= PUSH_SIZE) this.#flush();
  }

  tell(...news: News): void {
    this.#flush();
    this.#listener(news);
  }

  /** A long text goes a part at a time. Sent whole, it would make the core take the peer for a slow reader. */
  split(text: string): Part {
    if (text.length <= PART_SIZE) return [text];
    this.#rests.set(++this.#parts, text.slice(PART_SIZE));
    return [text.slice(0, PART_SIZE), this.#parts];
  }

  nextPart(number: number): Part | undefined {
    const rest = this.#rests.get(number);
    this.#rests.delete(number);
    return rest === undefined ? undefined : this.split(rest);
  }

  /** Runs `read` once `fresh` resolves, or just before this peer's next write is applied, which it must not see. */
  readWhen(fresh: Promise<unknown>, read: () => Promise<unknown>): Promise<unknown> {
    return new Promise((resolve, reject) => {
      let result: Promise<unknown> | undefined;
      const run = (): void => void (result ??= read().then(resolve, reject));
      this.#reads.add(run);
      void fresh.then(run, reject).then(() => this.#reads.delete(run));
    });
  }

  /** What runs the reads that are still waiting, if there are any. */
  takeReads(): (() => void) | undefined {
    if (this.#reads.size === 0) return undefined;
    const reads = this.#reads;
    this.#reads = new Set();
    return () => reads.forEach(run => run());
  }

  unwatch(feed: number): void {
    this.watches.get(feed)?.stop();
    this.watches.delete(feed);
  }

  reset(): void {
    for (const feed of this.watches.keys()) this.unwatch(feed);
    this.#rests.clear();
    this.caller = undefined;
  }

  #flush(): void {
    if (this.#events.length === 0) return;
    const news: News = ['feeds', `[${this.#events.join()}]`, this.#labels];
    this.#events = [];
    this.#labels = [];
    this.#size = 0;
    this.#listener(news);
  }
}
