import { ClusterError, codeOf } from '../errors.js';
import type { ChannelStatus, Method } from '../protocol/link.js';
import { Kind } from '../protocol/messages.js';
import { Call, type CallOptions } from './call.js';
import { CLOSE, internalsOf } from './cluster_client.js';
import type { Member } from './member.js';
import { check, rules } from './options.js';
import type { Role } from './term.js';
import type { ClientBase } from './types.js';

/** Closes a client, whichever copy of this package or of cluster-client made it. Safe to repeat. */
export async function close(client: object): Promise<void> {
  const method = (client as Partial<Record<symbol, () => unknown>> | undefined)?.[CLOSE];
  if (!method) throw new ClusterError('BAD_ARGUMENT', 'close() takes a client that create() returned');
  await method.call(client);
}

/** The client's methods, each with this signal and deadline. */
export function withOptions<Client extends ClientBase>(
  client: Client,
  options: CallOptions,
): Omit<Client, keyof ClientBase> {
  if (typeof options !== 'object' || options === null || options instanceof AbortSignal) {
    throw new ClusterError('BAD_ARGUMENT', 'withOptions() takes a client and an object: { signal, timeout }');
  }
  const signal = options.signal ?? undefined;
  if (signal !== undefined && typeof signal.addEventListener !== 'function') {
    throw new ClusterError('BAD_OPTION', 'the option signal must be an AbortSignal');
  }
  const timeout = check('the option timeout', options.timeout, rules.time);
  return internalsOf(client, 'withOptions()').withOptions({ signal, timeout }) as Client;
}

/** What `create()` returned, or an `APIClientBase`. */
type AnyClient = Pick<ClientBase, 'isClusterClientLeader'>;

function memberOf(client: AnyClient, caller: string): Member {
  return internalsOf((client as { _client?: unknown } | undefined)?._client ?? client, caller).member;
}

export interface Status extends Omit<ChannelStatus, 'state'> {
  role: Role | 'electing' | 'closed';
  channel: string;
  port: number;
  /** The real client's. Undefined without a leader. */
  state: ChannelStatus['state'] | undefined;
}

const STATUS: Method = {
  name: 'cluster.status',
  index: 0,
  kind: 'invoke',
  callback: false,
  isGenerator: false,
  idempotent: true,
  coalesce: false,
  replay: false,
  timeout: 0,
};

/** A round trip to the leader. It resolves to undefined if that is a cluster-client process. */
export function askLeader(member: Member): Promise<ChannelStatus | undefined> {
  return new Promise<unknown>((resolve, reject) => {
    const fail = (error: unknown): void => (codeOf(error) === 'OLD_PEER' ? resolve(undefined) : reject(error));
    member.calls.submit(new Call(Kind.Status, STATUS, [], undefined, resolve, fail));
  }) as Promise<ChannelStatus | undefined>;
}

/** The channel as its leader sees it. Without a ready leader it answers at once, with no followers and no counts. */
export async function status(client: AnyClient): Promise<Status> {
  const member = memberOf(client, 'status()');
  const reported = member.phase === 'attached' && !member.isClosed ? await askLeader(member) : undefined;
  const { term } = member.election;
  const states = { electing: undefined, starting: 'starting', attached: 'ready', draining: 'closing' } as const;
  return {
    role: member.isClosed ? 'closed' : (term?.role ?? 'electing'),
    channel: member.settings.name,
    port: member.settings.port,
    leaderPid: term?.leaderPid,
    state: member.phase === 'starting' && member.calls.refusal ? 'failed' : states[member.phase],
    followers: [],
    subscriptions: 0,
    callsInFlight: 0,
    calls: 0,
    ...reported,
  };
}

/**
 * Hands the lead to another process without failing a call, and stays as a follower. Resolves to whether another
 * process took over. It does nothing on a follower, on a pinned leader, or where no follower may lead.
 */
export async function resign(client: AnyClient): Promise<boolean> {
  const member = memberOf(client, 'resign()');
  const { election, watchers } = member;
  const resigned = election.term;
  if (member.isClosed || !election.resign()) return false;
  return new Promise(resolve => {
    const watcher = (): void => {
      const hasLeader = member.phase === 'attached' || member.readyError !== undefined;
      if (!member.isClosed && (election.term === resigned || !hasLeader)) return;
      watchers.delete(watcher);
      resolve(election.term?.role === 'follower');
    };
    watchers.add(watcher);
  });
}
