import { ClusterError, type ErrorDetails } from '../errors.js';
import { LOOPBACK } from '../transport/dial.js';
import type { Call } from './call.js';

/** The channel, the port and, while there is one, the leader's pid. */
export type Site = Readonly<ErrorDetails>;

export function timedOut({ method, timeout }: Call, responseTimeout: number, site: Site): ClusterError {
  const hint = method.callback
    ? '; it is a plain method, so it must call its callback or return a promise, unless delegated with callback: false'
    : '';
  const message = `Server no response in ${timeout || responseTimeout}ms, address#${LOOPBACK}:${site.port}`;
  return new ClusterError('RESPONSE_TIMEOUT', `${message}, calling ${method.name}${hint}`, {
    ...site,
    name: 'ResponseTimeoutError',
    method: method.name,
  });
}

export function aborted({ method, signal }: Call, site: Site): ClusterError {
  const details = { ...site, name: 'AbortError', method: method.name, cause: signal?.reason as unknown };
  return new ClusterError('ABORTED', `the call to ${method.name} was aborted`, details);
}

export function leaderLost(what: string, method: string, site: Site, cause: unknown): ClusterError {
  const message = `the leader went away during ${what}, which may have run`;
  return new ClusterError('LEADER_LOST', message, { ...site, name: 'SocketCloseError', method, cause });
}

export function backlogFull({ method }: Call, limit: number, site: Site): ClusterError {
  const message = `${method.name} was not sent: unsettled calls already fill maxBacklogSize (${limit} bytes)`;
  return new ClusterError('BACKLOG_FULL', message, { ...site, method: method.name });
}
