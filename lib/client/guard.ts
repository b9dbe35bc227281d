import type { EventEmitter } from 'node:events';
import { isGenerator, isPromiseLike } from 'is-type-of';
import { runGenerator } from '../host/invoke.js';

/** Sees a listener's result through: a generator is run, and a later failure goes to `report`. */
export function follow(result: unknown, report: (error: unknown) => void): void {
  if (typeof result !== 'object' || result === null) return;
  const outcome: unknown = isGenerator(result) && Symbol.iterator in result ? runGenerator(result) : result;
  if (isPromiseLike(outcome)) outcome.then(undefined, report);
}

/** Runs a user's listener or callback so that its failure goes to `report` and stops nothing else. */
export function guard(work: () => unknown, report: (error: unknown) => void): void {
  try {
    follow(work(), report);
  } catch (error) {
    report(error);
  }
}

/** As `emit`, except that a listener's failure becomes an `error` event, or is logged, and the others still run. */
export function emitGuarded(
  emitter: EventEmitter,
  event: string | symbol,
  args: unknown[],
  log: (error: unknown) => void,
): boolean {
  const listeners = emitter.rawListeners(event) as ((...args: unknown[]) => unknown)[];
  const report = event === 'error' ? log : (error: unknown): unknown => emitter.emit('error', error);
  if (listeners.length === 0 && event === 'error') log(args[0]);
  for (const listener of listeners) guard(() => listener.apply(emitter, args), report);
  return listeners.length > 0;
}
