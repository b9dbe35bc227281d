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
