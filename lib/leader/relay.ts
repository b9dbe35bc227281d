import { connect } from 'node:net';
import type { Packet } from '../protocol/packet.js';
import { Connection } from '../transport/connection.js';
import { LOOPBACK } from '../transport/dial.js';

/** How long one end gets to read what the other sent before it hung up. */
const LINGER = 1000;

function forward(from: Connection, to: Connection, limit: number): void {
  from.allow(limit);
  to.onDrain = () => from.hold(false);
  from.onPackets(packet => {
    to.sendPacket(packet);
    if (to.queued > 0) from.hold(true);
  });
  from.hold(false);
}

/** Passes packets between a cluster-client follower, which cannot be sent elsewhere, and the port of its channel. */
export async function relay(follower: Connection, registration: Packet, port: number, limit: number): Promise<void> {
  const leader = new Connection(connect({ port, host: LOOPBACK, noDelay: true }));
  leader.sendPacket(registration);
  forward(leader, follower, limit);
  forward(follower, leader, limit);
  await Promise.race([leader.closed, follower.closed]);
  await Promise.all([leader.end(LINGER), follower.end(LINGER)]);
}
