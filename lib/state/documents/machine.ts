import { ClusterError } from '../../errors.js';
import type { Caller, Machine, Watch } from '../engine/machine.js';
import type { Json } from '../json.js';
import { type SavedWriters, Writers } from '../writers.js';
import { applyPatch, type Patch } from './patch.js';
import type { DocumentEvent } from './rules.js';

/** One change, as its writer worked it out. */
export type Step = [
  patch: Patch | null,
  spec: unknown,
  /** Null for a refusal, which only uses up its writer's number. */
  events: readonly DocumentEvent[] | null,
  ...([] | [writer: string, seq: number, at: number]),
];

export type DocumentCommand =
  | [verb: 'create', kind: string, id: string, state: unknown]
  | [verb: 'delete', kind: string, id: string]
  /** Gives the new version, or null if the steps must be worked out again. */
  | [verb: 'change', kind: string, id: string, base: number, steps: Step[]];
/** A document, the ids of one kind, or the kinds. */
export type DocumentRequest = [kind?: string, id?: string];
export type DocumentSnapshot = {
  created: number;
  version: number;
  state: Json;
  writers: SavedWriters;
  turn?: string;
} | null;
export type DocumentNews =
  ['change', version: number, peer: string, steps: Step[]] | ['turn', peer: string | null] | ['delete'];

interface Stored {
  /** Its first version. */
  created: number;
  /** Never used twice, even by another document, so that steps made for a deleted one cannot fit its successor. */
  version: number;
  state: Json;
  writers: Writers;
  /** The peers whose steps missed, in the order in which they get to try again. */
  line: string[];
  turnBegan: number;
}

type DocumentRecord = number | [kind: string, id: string, Omit<Stored, 'writers'>, SavedWriters];

export const MAX_DOCUMENT_WRITERS = 1000;
/** How long the first in line has the document to itself. Replaying a log depends on it. */
export const TURN = 200;

export function noSuchDocument(kind: string, id: string): ClusterError {
  return new ClusterError('NO_SUCH_DOCUMENT', `there is no document "${id}" in ${kind}`);
}

export function recordStep(writers: Writers, step: Step): void {
  if (step.length === 6) writers.record(step[3], step[4], step[5], step[2] ? '' : null);
}

/**
 * Reducers and validators are functions, which only their own process has. So a writer works its changes out against
 * a version, and they are applied if that is still the latest. Those who miss take turns, so that none starves.
 */
export class DocumentsMachine implements Machine {
  readonly #kinds = new Map<string, Map<string, Stored>>();
  readonly #watchers = new Map<string, Set<(text: string) => void>>();
  #version = 0;

  apply(stored: Json, sender: string, time: number): unknown {
    const command = stored as DocumentCommand;
    const [, kind, id] = command;
    const document = this.#kinds.get(kind)?.get(id);
    if (command[0] === 'create') {
      if (document) throw new ClusterError('DOCUMENT_EXISTS', `there is a document "${id}" in ${kind} already`);
      const version = ++this.#version;
      return this.#add(kind, id, { created: version, version, state: command[3] as Json, line: [], turnBegan: 0 });
    }
    if (command[0] === 'delete') {
      if (!document) return false;
      this.#kinds.get(kind)?.delete(id);
      this.#tell(kind, id, ['delete']);
      return true;
    }
    if (!document) throw noSuchDocument(kind, id);
    const { line } = document;
    const first = line[0];
    if (first !== undefined && first !== sender && Math.abs(time - document.turnBegan) >= TURN) line.shift();
    const isAccepted = command[3] === document.version && (line[0] ?? sender) === sender;
    if (isAccepted) {
      line.shift();
      this.#change(kind, id, document, sender, command[4]);
    } else if (!line.includes(sender)) line.push(sender);
    if (line[0] !== first) {
      document.turnBegan = time;
      this.#tell(kind, id, ['turn', line[0] ?? null]);
    }
    return isAccepted ? document.version : null;
  }

  call(request: unknown): unknown {
    const [kind, id] = request as DocumentRequest;
    if (kind === undefined) return [...this.#kinds.keys()];
    const documents = this.#kinds.get(kind);
    return id === undefined ? [...(documents?.keys() ?? [])] : documents?.get(id)?.state;
  }

  watch(topic: Json, _caller: Caller, emit: (text: string) => void): Watch {
    const [kind, id] = topic as [string, string];
    const key = JSON.stringify([kind, id]);
    const watchers = this.#watchers.get(key) ?? new Set();
    this.#watchers.set(key, watchers.add(emit));
    const found = this.#kinds.get(kind)?.get(id);
    const snapshot: DocumentSnapshot = found
      ? {
          created: found.created,
          version: found.version,
          state: found.state,
          writers: found.writers.save(),
          turn: found.line[0],
        }
      : null;
    return { snapshot, stop: () => watchers.delete(emit) && watchers.size === 0 && this.#watchers.delete(key) };
  }

  *save(): Iterable<DocumentRecord> {
    yield this.#version;
    for (const [kind, documents] of this.#kinds) {
      for (const [id, { writers, ...rest }] of documents) yield [kind, id, rest, writers.save()];
    }
  }

  load(stored: Json): void {
    const record = stored as DocumentRecord;
    if (typeof record === 'number') this.#version = record;
    else this.#add(...record);
  }

  #add(kind: string, id: string, document: Omit<Stored, 'writers'>, writers?: SavedWriters): void {
    const documents = this.#kinds.get(kind) ?? new Map<string, Stored>();
    this.#kinds.set(kind, documents.set(id, { ...document, writers: new Writers(MAX_DOCUMENT_WRITERS, writers) }));
  }

  #change(kind: string, id: string, document: Stored, sender: string, steps: Step[]): void {
    if (steps.length === 0) return;
    document.version = this.#version += steps.length;
    // Told first, since a later step may alter in place a value that an earlier one brought.
    this.#tell(kind, id, ['change', document.version, sender, steps]);
    for (const step of steps) {
      if (step[0]) document.state = applyPatch(document.state, step[0], false);
      recordStep(document.writers, step);
    }
  }

  #tell(kind: string, id: string, news: DocumentNews): void {
    const watchers = this.#watchers.get(JSON.stringify([kind, id]));
    if (!watchers) return;
    const text = JSON.stringify(news);
    for (const emit of watchers) emit(text);
  }
}
