import { ClusterError, messageOf } from '../errors.js';
import type { Answer } from '../transport/dial.js';
import type { Site } from './call_errors.js';
import type { Settings } from './options.js';

export function noLeader({ maxWaitTime, port }: Settings, site: Site, cause: unknown): ClusterError {
  const message = `[ClusterClient] leader does not be active in ${maxWaitTime}ms on port:${port}`;
  return new ClusterError('NO_LEADER', message, { ...site, cause });
}

export function leaderNotReady({ port }: Settings, site: Site): ClusterError {
  const message = `[ClusterClient] leader on port:${port} is up, but its real client is not ready`;
  return new ClusterError('LEADER_NOT_READY', message, site);
}

export function portTaken({ name, port }: Settings, site: Site, cause: unknown): ClusterError {
  const message = `create "${name}" leader failed, the port:${port} is occupied by other`;
  return new ClusterError('PORT_TAKEN', message, { ...site, port, cause });
}

export function unreadableLeader(site: Site, cause: unknown): ClusterError {
  const message = `hung up on the leader on port ${site.port}: ${messageOf(cause)}`;
  return new ClusterError('BAD_PACKET', message, { ...site, cause });
}

/** Why what answered at `site` cannot be followed. Its `pid` is set if one of ours is recorded there. */
export function unusablePort(answer: Answer, settings: Settings, site: Site): ClusterError {
  const { scope, maxWaitTime, connectTimeout } = settings;
  const { port, pid } = site;
  const move = scope === undefined ? 'set another with the option port' : 'set the option scope or port';
  const details = { ...site, cause: 'cause' in answer ? answer.cause : undefined };
  switch (answer.is) {
    case 'refused':
      return new ClusterError(answer.code, `the leader on port ${port} refused: ${answer.message}`, {
        ...site,
        pid: answer.pid,
      });
    case 'silent': {
      const message = `port ${port} did not answer the handshake in ${Math.min(maxWaitTime, connectTimeout)}ms`;
      const why = pid ? `pid ${pid} is busy or paused` : `its leader is paused, or if it is another program, ${move}`;
      return new ClusterError('HANDSHAKE_TIMEOUT', `${message}: ${why}`, site);
    }
    case 'distrusted': {
      const message = `the process on port ${port} has another secret, as another user's would`;
      return new ClusterError(
        'UNTRUSTED_PEER',
        `${message}: give both one value of the option secret, or ${move}`,
        site,
      );
    }
    case 'old': {
      const message = `refused the cluster-client leader on port ${port}: it cannot authenticate`;
      const fix = 'For a rolling upgrade set the option allowUnauthenticated, or CLUSTER_BATON_ALLOW_UNAUTHENTICATED=1';
      return new ClusterError('OLD_PEER', `${message}. ${fix}`, site);
    }
    case 'error':
      return new ClusterError('CONNECT_FAILED', `cannot connect to port ${port}: ${messageOf(details.cause)}`, details);
    default:
      if (answer.is === 'lost' && pid) {
        const message = `pid ${pid} hangs up on port ${port}: it may be out of file descriptors, or see its log`;
        return new ClusterError('CONNECT_FAILED', message, details);
      }
      return new ClusterError('FOREIGN_SERVER', `port ${port} is held by another program: ${move}`, details);
  }
}
