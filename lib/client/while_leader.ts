import { randomUUID } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { ClusterError } from '../errors.js';
import { backoff, pause } from '../time.js';
import { build } from './builder.js';
import type * as lease from './lease.js';
import { check, type ClusterOptions, resolveOptions, rules } from './options.js';
import type { ClientBase } from './types.js';

/** Runs while this process leads. It should stop what it started, and return, when `signal` fires. */
export type Task = (signal: AbortSignal) => unknown;

/** A task that runs on one host of many. `token` is greater than that of every earlier holder of the lease. */
export type LeasedTask = (signal: AbortSignal, lease: { readonly token: number }) => unknown;

export interface LeaseOptions extends ClusterOptions {
  /** The Redis that the hosts share. */
  url: string;
  /** How long the lease outlives its last renewal, in ms. A holder aborts after two thirds of that. Default: 6000. */
  lease?: number;
}

const FIRST_RETRY = 100;
const LONGEST_RETRY = 30_000;
/** A run that lasted this long was healthy, so its failure starts the backoff afresh. */
const HEALTHY_RUN = 60_000;

/** For each job in single mode, when the last runner in line will have ended. Copies of this package share it. */
const lines = ((globalThis as Record<symbol, unknown>)[Symbol.for('cluster-baton:jobs:1')] ??= new Map()) as Map<
  string,
  Promise<unknown>
>;

/** The real client of a singleton job: it exists in one process at a time, and so does its task. */
class Runner extends EventEmitter {
  readonly #closer = new AbortController();
  readonly #running: Promise<void>;

  /** With `line`, the task starts only when the runners before it in that line have closed. */
  constructor(task: Task, line: string | undefined) {
    super();
    const closed = once(this.#closer.signal, 'abort');
    const turn = line === undefined ? undefined : lines.get(line);
    this.#running = Promise.race([turn, closed]).then(() => this.#run(task));
    if (line === undefined) return;
    const ended: Promise<unknown> = Promise.all([turn, closed, this.#running]).then(
      () => lines.get(line) === ended && lines.delete(line),
    );
    lines.set(line, ended);
  }

  close(): Promise<void> {
    this.#closer.abort();
    return this.#running;
  }

  async #run(task: Task): Promise<void> {
    const { signal: closed } = this.#closer;
    for (let failures = 0; !closed.aborted; failures++) {
      const run = new AbortController();
      const stop = (): void => run.abort();
      closed.addEventListener('abort', stop);
      const startedAt = performance.now();
      try {
        // A task that returns has only finished setting up: its signal still fires at the handover.
        await task(run.signal);
        return;
      } catch (error) {
        if (closed.aborted && (error as Error | undefined)?.name === 'AbortError') return;
        this.emit('error', error);
      }
      closed.removeEventListener('abort', stop);
      stop();
      if (performance.now() - startedAt > HEALTHY_RUN) failures = 0;
      await pause(backoff(failures, FIRST_RETRY, LONGEST_RETRY), closed);
    }
  }
}

/** Each host's leader competes for the lease. Loaded only now, so that the root entry loads nothing of Redis. */
function underLease(
  name: string,
  task: LeasedTask,
  url: unknown,
  length: unknown,
  options: ClusterOptions,
): ClientBase {
  const { Lessee, termsOf } = require('./lease.js') as typeof lease;
  const terms = termsOf(name, url, length ?? undefined);
  const { singleMode } = resolveOptions(name, options);
  // In single mode, each job competes for itself, so that none runs the task of one that has closed.
  const identity = singleMode ? randomUUID() : `${options.identity ?? 'whileLeader'} ${JSON.stringify(terms.address)}`;
  const begin = (token: number): Runner => new Runner(signal => task(signal, { token }), undefined);
  return build(Lessee, { ...options, name, identity, ...(singleMode && { isLeader: undefined }) }).create(terms, begin);
}

/** Runs `task` in one process of all the hosts that name the Redis at `url`. */
export function whileLeader(name: string, task: LeasedTask, options: LeaseOptions): ClientBase;
/**
 * Runs `task` in exactly one process of the group. At a handover its signal fires, and the next process starts only
 * when it has returned. If it throws, that is an `error` event and it is started again after a backoff.
 */
export function whileLeader(name: string, task: Task, options?: Partial<LeaseOptions>): ClientBase;
export function whileLeader(name: string, task: Task | LeasedTask, given?: Partial<LeaseOptions>): ClientBase {
  const { url, lease: length, ...options } = given ?? {};
  if (typeof task !== 'function') throw new ClusterError('BAD_ARGUMENT', 'whileLeader() takes a name and a function');
  check('the name of a job', name ?? '', rules.name);
  // An unset variable must not turn one job for all hosts into one for each.
  if ('url' in Object(given)) return underLease(name, task, url, length, options);
  const shared = { ...options, name, identity: options.identity ?? 'whileLeader' };
  if (!resolveOptions(name, shared).singleMode) return build(Runner, shared).create(task as Task, undefined);
  // A real client that single mode shared would go on running the task of a job that has closed.
  const own = { ...shared, identity: randomUUID(), isLeader: undefined };
  return build(Runner, own).create(task as Task, JSON.stringify([name, shared.identity]));
}
