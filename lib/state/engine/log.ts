import { setImmediate as nextTurn } from 'node:timers/promises';
import { ClusterError, codeOf } from '../../errors.js';
import type { Storage } from '../storage/storage.js';
import type { State } from './state.js';
import type { Request } from './writer.js';

/** Called as soon as its request has been applied, before the next one is. */
export type Done = (answer: string | Error) => void;

interface Submission {
  writer: string;
  seq: number;
  text: string;
  waiting: Done[];
  before: (() => void) | undefined;
}

export interface LogUser {
  /** An empty state, for a snapshot to be loaded into. */
  create(): State;
  /** Takes the state into use: at the start, and whenever a trimmed log forces a jump to a later snapshot. */
  adopt(state: State): void;
  warn(error: unknown): void;
  /** The log can no longer be followed. */
  fail(error: Error): void;
}

/** The log is compacted once it outweighs the snapshot, so each change pays a fixed share of that work. */
const LEAST_LOG_SIZE = 4 * 2 ** 20;
const ENTRY_OVERHEAD = 256;
const ENTRY_SIZE = 4 * 2 ** 20;

/**
 * Stores requests first and applies them afterwards, in the storage's order. The state therefore never holds anything
 * that could still be lost, and nothing is ever rolled back. An entry is a JSON list: the time, then requests.
 */
export class Log {
  readonly #storage: Storage;
  readonly #user: LogUser;
  readonly #submitted = new Map<string, Submission>();
  readonly #unsent: Submission[] = [];
  #readers: { position: number; resolve(): void }[] = [];
  #state!: State;
  #position = 0;
  #sizeUntilCompaction = 0;
  #appending: Promise<void> | undefined;
  #compacting: Promise<void> | undefined;
  #ended: Error | undefined;

  constructor(storage: Storage, user: LogUser) {
    this.#storage = storage;
    this.#user = user;
  }

  /** Resolves once everything stored so far has been applied. */
  async start(): Promise<void> {
    await this.#load();
    void this.#follow().catch((error: Error) => {
      if (this.#ended) return;
      this.#end(error);
      this.#user.fail(error);
    });
  }

  /** `before` is called just before the request is applied. */
  submit(writer: string, seq: number, text: string, done: Done, before?: () => void): void {
    if (this.#ended) return done(this.#ended);
    const key = `${seq} ${writer}`;
    const earlier = this.#submitted.get(key);
    if (earlier) return void earlier.waiting.push(done);
    const submission = { writer, seq, text, waiting: [done], before };
    this.#submitted.set(key, submission);
    this.#unsent.push(submission);
    this.#appending ??= this.#append();
  }

  /** Resolves once the state includes whatever any host had confirmed when this was called. */
  async catchUp(): Promise<void> {
    const position = await this.#storage.head();
    if (position > this.#position && !this.#ended) {
      await new Promise<void>(resolve => this.#readers.push({ position, resolve }));
    }
    if (this.#ended) throw this.#ended;
  }

  async close(): Promise<void> {
    this.#end(new ClusterError('NOT_ATTACHED', 'the leader is closing'));
    // A shared storage may be out of reach, and gives up its work when it is closed.
    if (!this.#storage.link) await Promise.all([this.#appending, this.#compacting]);
    await this.#storage.close();
  }

  async #append(): Promise<void> {
    await nextTurn();
    while (this.#unsent.length > 0) {
      let size = 0;
      const last = this.#unsent.findIndex(({ text }) => (size += text.length) >= ENTRY_SIZE);
      const batch = this.#unsent.splice(0, last + 1 || Infinity);
      const behind = this.#unsent.length;
      try {
        await this.#storage.append(`[${Date.now()},${batch.map(({ text }) => text).join()}]`);
      } catch (error) {
        // What was already in line has waited out the storage's whole timeout too.
        const expired = codeOf(error) === 'UNCONFIRMED' ? this.#unsent.splice(0, behind) : [];
        for (const { writer, seq } of batch.concat(expired)) this.#answer(writer, seq, error as Error);
      }
    }
    this.#appending = undefined;
  }

  async #load(): Promise<void> {
    const state = this.#user.create();
    const snapshot = await this.#storage.snapshot();
    let size = 0;
    for await (const chunk of snapshot.chunks) {
      state.load(chunk);
      size += chunk.length;
    }
    this.#sizeUntilCompaction = Math.max(size, LEAST_LOG_SIZE);
    this.#state = state;
    this.#position = snapshot.position;
    const head = await this.#storage.head();
    while (this.#position < head && !this.#ended) {
      const entries = await this.#storage.read(this.#position);
      if (entries === 'trimmed') return this.#load();
      for (const entry of entries) this.#apply(entry);
    }
    if (this.#ended) return;
    this.#user.adopt(state);
    for (const { writer, seq } of this.#submitted.values()) {
      const answer = state.writers.recall(writer, seq);
      if (answer !== undefined) this.#answer(writer, seq, answer);
    }
  }

  async #follow(): Promise<void> {
    while (!this.#ended) {
      const entries = await this.#storage.read(this.#position);
      if (this.#ended) return;
      if (entries === 'trimmed') await this.#load();
      else for (const entry of entries) this.#apply(entry);
      if (this.#readers.length > 0) this.#wakeReaders(this.#position);
      if (this.#sizeUntilCompaction < 0 && !this.#compacting && !this.#storage.volatile) await this.#compact();
    }
  }

  #apply(entry: string): void {
    const [time, ...requests] = JSON.parse(entry) as [number, ...Request[]];
    this.#position++;
    this.#sizeUntilCompaction -= entry.length + ENTRY_OVERHEAD;
    for (const request of requests) {
      const [writer, seq] = request;
      this.#submitted.get(`${seq} ${writer}`)?.before?.();
      this.#answer(writer, seq, this.#state.apply(request, time));
    }
  }

  /** Resolves once the state has been copied out; storing the copy goes on behind. A failure only keeps the log long. */
  async #compact(): Promise<void> {
    const position = this.#position;
    const saving = this.#state.save();
    this.#compacting = saving
      .then(chunks => this.#storage.compact(position, chunks))
      .catch((error: unknown) => this.#user.warn(error))
      .finally(() => (this.#compacting = undefined));
    const size = (await saving.catch(() => [])).reduce((sum, chunk) => sum + chunk.length, 0);
    this.#sizeUntilCompaction = Math.max(size, LEAST_LOG_SIZE);
  }

  #answer(writer: string, seq: number, answer: string | Error): void {
    const key = `${seq} ${writer}`;
    const submission = this.#submitted.get(key);
    if (!submission) return;
    this.#submitted.delete(key);
    for (const done of submission.waiting) done(answer);
  }

  #wakeReaders(position: number): void {
    for (const reader of this.#readers) if (reader.position <= position) reader.resolve();
    this.#readers = this.#readers.filter(reader => reader.position > position);
  }

  #end(reason: Error): void {
    this.#ended ??= reason;
    this.#unsent.length = 0;
    for (const { writer, seq } of this.#submitted.values()) this.#answer(writer, seq, reason);
    this.#wakeReaders(Infinity);
  }
}
