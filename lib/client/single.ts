import type { Host } from '../host/host.js';
import { processState } from '../process_state.js';
import { type Identity, isSameChannel } from '../protocol/identity.js';
import type { Seat } from './term.js';

interface Shared {
  identity: Identity;
  host: Host;
  users: number;
}

/** A seat that no other process can reach. */
function seatOn(host: Host, role: Seat['role'], isFirst: boolean, vacate: () => Promise<void>): Seat {
  const start = (): void => (isFirst ? host.start() : undefined);
  return { role, host, hasSuccessor: false, start, vacate, dismiss: () => Promise.resolve() };
}

/** For port 0: a host of this client's own. */
export function privateSeat(host: Host): Seat {
  return seatOn(host, 'leader', true, () => host.close());
}

/** For single mode: the channel's one host in this process, which closes with its last user. */
export async function sharedSeat(identity: Identity, makeHost: () => Host): Promise<Seat> {
  const { singles } = processState;
  const namesakes = (): Shared[] => (singles.get(identity.name) ?? []) as Shared[];
  let shared = namesakes().find(other => isSameChannel(other.identity, identity));
  if (shared?.users === 0) {
    await shared.host.close().catch(() => {});
    return sharedSeat(identity, makeHost);
  }
  if (!shared) singles.set(identity.name, [...namesakes(), (shared = { identity, host: makeHost(), users: 0 })]);
  const { host } = shared;
  return seatOn(host, 'single', shared.users++ === 0, async () => {
    if (--shared.users > 0) return;
    try {
      await host.close();
    } finally {
      const others = namesakes().filter(other => other !== shared);
      if (others.length > 0) singles.set(identity.name, others);
      else singles.delete(identity.name);
    }
  });
}
