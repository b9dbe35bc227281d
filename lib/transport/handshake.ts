import { createHmac, randomBytes, timingSafeEqual } from 'node:crypto';
import type { Packet } from '../protocol/packet.js';
import type { Connection } from './connection.js';
import { userSecret } from './user_folder.js';

/** The version of the batch format. A registration that offers none comes from cluster-client. */
const BATCH_VERSION = 1;
/** Room for a join, which lists methods and the digests of arguments. */
const JOIN_LIMIT = 1024 * 1024;

/** Who is shaking hands, and over which port. */
export interface Party {
  channel: string;
  port: number;
  /** Undefined for the one in the user's folder. */
  secret: string | undefined;
}

/** The port is signed too, so that a squatter cannot relay a handshake to a listener elsewhere. */
function sign(party: Party, role: 'leader' | 'follower', nonces: unknown[]): string {
  const { channel, port, secret = userSecret({ channel, port }) } = party;
  return createHmac('sha256', secret)
    .update(JSON.stringify([role, port, ...nonces]))
    .digest('hex');
}

function isProof(packet: Packet, expected: string): boolean {
  const { type, proof } = packet.json;
  if (type !== 'proof' || typeof proof !== 'string') return false;
  const given = Buffer.from(proof);
  return given.length === expected.length && timingSafeEqual(given, Buffer.from(expected));
}

function nonce(): string {
  return randomBytes(16).toString('hex');
}

export type Introduction =
  | { is: 'trusted' }
  | { is: 'old'; answer: Required<Packet> }
  /** `busy`: one of ours that asks for another try. `lost`: the connection closed. */
  | { is: 'foreign' | 'distrusted' | 'busy' | 'lost' };

function unexpected(packet: Packet | undefined): Introduction {
  if (!packet) return { is: 'lost' };
  const { type } = packet.json;
  return { is: type === 'busy' || type === 'distrusted' ? type : 'foreign' };
}

/** The dialling side. It proves itself first, so that a listener gives a stranger nothing to guess the secret from. */
export async function introduce(connection: Connection, party: Party, timeout: number): Promise<Introduction> {
  const ours = nonce();
  const json = { type: 'register_channel', channelName: party.channel, batch: BATCH_VERSION, nonce: ours };
  connection.sendPacket({ json, id: 1, timeout: Math.min(Math.ceil(timeout), 2 ** 31 - 1) });

  const challenge = await connection.nextPacket();
  if (challenge?.json.type === 'register_channel_res') return { is: 'old', answer: challenge };
  if (challenge?.json.type !== 'challenge' || challenge.json.batch !== BATCH_VERSION) return unexpected(challenge);
  const nonces = [ours, challenge.json.nonce];
  if (typeof challenge.json.nonce !== 'string') return { is: 'foreign' };
  // Both are signed now: the file may be replaced before the answer comes.
  const expected = sign(party, 'leader', nonces);
  connection.sendPacket({ json: { type: 'proof', proof: sign(party, 'follower', nonces) } });

  const answer = await connection.nextPacket();
  if (answer?.json.type !== 'proof') return unexpected(answer);
  if (!isProof(answer, expected)) return { is: 'distrusted' };
  connection.allow(JOIN_LIMIT);
  return { is: 'trusted' };
}

export function isOldRegistration({ json }: Packet): boolean {
  return json.batch === undefined;
}

/** The listening side, given the peer's `register_channel`. Resolves to whether the peer knows the secret. */
export async function challenge(connection: Connection, registration: Packet, party: Party): Promise<boolean> {
  if (typeof registration.json.nonce !== 'string') return false;
  const nonces = [registration.json.nonce, nonce()];
  connection.sendPacket({ json: { type: 'challenge', batch: BATCH_VERSION, nonce: nonces[1] } });
  const answer = await connection.nextPacket();
  if (!answer) return false;
  if (!isProof(answer, sign(party, 'follower', nonces))) {
    connection.sendPacket({ json: { type: 'distrusted' } });
    return false;
  }
  connection.allow(JOIN_LIMIT);
  connection.sendPacket({ json: { type: 'proof', proof: sign(party, 'leader', nonces) } });
  return true;
}
