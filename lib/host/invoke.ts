import { isGenerator, isPromiseLike } from 'is-type-of';
import { ClusterError } from '../errors.js';
import { processState } from '../process_state.js';
import { CallbackJob, type Job } from './job.js';

export type RealClient = Record<string, unknown>;

export function runGenerator(generator: Generator): Promise<unknown> {
  return (require('co') as typeof import('co'))(generator);
}

export function notImplemented(method: string, channel?: string): ClusterError {
  return new ClusterError('NOT_IMPLEMENTED', `[ClusterClient] api: ${method} not implement in client`, {
    channel,
    method,
  });
}

/**
 * Runs a real method of any style, and never throws. With `callback` the job ends by a trailing callback or by a
 * returned promise, whichever is first; without it, any returned value is the result.
 */
export function invoke(real: RealClient, name: string, args: unknown[], callback: boolean, job: Job): void {
  const outer = processState.job;
  processState.job = job;
  try {
    const method = real[name];
    if (typeof method !== 'function') throw notImplemented(name);
    let result: unknown = callback
      ? method.call(real, ...args, (error: unknown, value: unknown) => (error ? job.reject(error) : job.resolve(value)))
      : method.apply(real, args);
    if (!(result instanceof Promise)) {
      if (isGenerator(result) && Symbol.iterator in result) result = runGenerator(result);
      else if (isPromiseLike(result)) result = Promise.resolve(result);
      else return callback ? undefined : job.resolve(result);
    }
    (result as Promise<unknown>).then(
      value => job.resolve(value),
      (error: unknown) => job.reject(error),
    );
  } catch (error) {
    job.reject(error);
  } finally {
    processState.job = outer;
  }
}

/** Runs `ready` or `close`. With `takesCallback`, it is given one if it declares a parameter. */
export function invokeHook(real: RealClient, name: string, takesCallback: boolean): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const hook = real[name];
    if (typeof hook !== 'function') resolve(hook);
    else invoke(real, name, [], takesCallback && hook.length > 0, new CallbackJob(resolve, reject));
  });
}
