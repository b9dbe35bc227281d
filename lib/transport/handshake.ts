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
  /** The dialling end of the connection, as `address:port`. */
  from: string;
  /** Undefined for the one in the user's folder. */
  secret: string | undefined;
}

type Proofs = Record<'leader' | 'follower', string>;

function secretOf({ channel, port, secret }: Party): string {
  return secret ?? userSecret({ channel, port });
}

/** Both ends are signed, so that a squatter cannot relay a handshake, even to whoever has the port after it. */
function sign(secret: string, { port, from }: Party, nonces: string[]): Proofs {
  const proof = (role: keyof Proofs): string =>
    createHmac('sha256', secret)
      .update(JSON.stringify([role, port, from, ...nonces]))
      .digest('hex');
  return { leader: proof('leader'), follower: proof('follower') };
}

function isProof(proof: unknown, expected: string): boolean {
  if (typeof proof !== 'string') return false;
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

/** The dialling side. It sends `request` as soon as the listener has proved itself, and never before. */
export async function introduce(
  connection: Connection,
  party: Party,
  timeout: number,
  request?: Packet,
): Promise<Introduction> {
  const ours = nonce();
  const json = { type: 'register_channel', channelName: party.channel, batch: BATCH_VERSION, nonce: ours };
  connection.sendPacket({ json, id: 1, timeout: Math.min(Math.ceil(timeout), 2 ** 31 - 1) });
  const secret = secretOf(party);

  const challenge = await connection.nextPacket();
  if (challenge?.json.type === 'register_channel_res') return { is: 'old', answer: challenge };
  if (challenge?.json.type !== 'challenge' || challenge.json.batch !== BATCH_VERSION) return unexpected(challenge);
  if (typeof challenge.json.nonce !== 'string') return { is: 'foreign' };
  const proofs = sign(secret, party, [ours, challenge.json.nonce]);
  const proof = { json: { type: 'proof', proof: proofs.follower } };
  let theirs = challenge.json.proof;
  const mustProveFirst = theirs === undefined;
  if (mustProveFirst) {
    connection.sendPacket(proof);
    const answer = await connection.nextPacket();
    if (answer?.json.type !== 'proof') return unexpected(answer);
    theirs = answer.json.proof;
  }
  if (!isProof(theirs, proofs.leader)) return { is: 'distrusted' };
  connection.allow(JOIN_LIMIT);
  if (!mustProveFirst) connection.sendPacket(proof, request);
  else if (request) connection.sendPacket(request);
  return { is: 'trusted' };
}

export function isOldRegistration({ json }: Packet): boolean {
  return json.batch === undefined;
}

/**
 * The listening side, given the peer's `register_channel`. Resolves to whether the peer knows the secret.
 * A secret that someone chose might be guessed from a proof, so a stranger is given none. The folder's 256 random bits
 * cannot be, so their proof goes with the challenge, which saves a round trip.
 */
export async function challenge(connection: Connection, registration: Packet, party: Party): Promise<boolean> {
  if (typeof registration.json.nonce !== 'string') return false;
  const ours = nonce();
  const proofs = sign(secretOf(party), party, [registration.json.nonce, ours]);
  const proof = party.secret === undefined ? proofs.leader : undefined;
  connection.sendPacket({ json: { type: 'challenge', batch: BATCH_VERSION, nonce: ours, proof } });
  const answer = await connection.nextPacket();
  if (!answer) return false;
  if (answer.json.type !== 'proof' || !isProof(answer.json.proof, proofs.follower)) {
    connection.sendPacket({ json: { type: 'distrusted' } });
    return false;
  }
  connection.allow(JOIN_LIMIT);
  if (proof === undefined) connection.sendPacket({ json: { type: 'proof', proof: proofs.leader } });
  return true;
}
