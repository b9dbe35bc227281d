import { Socket } from 'node:net';
import { codeOf } from '../errors.js';
import type { Join, Verdict } from '../protocol/join.js';
import type { Packet } from '../protocol/packet.js';
import { countdown } from '../time.js';
import { Connection } from './connection.js';
import { introduce } from './handshake.js';

export const LOOPBACK = '127.0.0.1';

/** What was found on a port. Only with `accepted` and `old` is the connection left open. */
export type Answer =
  | Exclude<Verdict, { is: 'accepted' }>
  | (Extract<Verdict, { is: 'accepted' }> & { connection: Connection })
  | { is: 'old'; connection: Connection; answer: Required<Packet> }
  /** `nobody`: nothing listens. `silent`: no answer in time. `lost`: it hung up. `error`: the OS would not connect. */
  | { is: 'nobody' | 'silent' | 'lost' | 'foreign' | 'distrusted' | 'error'; cause?: unknown };

export interface DialOptions {
  secret: string | undefined;
  timeout: number;
  signal?: AbortSignal;
}

/** Connects, shakes hands and asks. Rejects only if there is no secret to be had. */
export async function ask(port: number, join: Join, { secret, timeout, signal }: DialOptions): Promise<Answer> {
  const socket = new Socket().setNoDelay();
  const connection = new Connection(socket);
  let silent = false;
  const abort = (): void => connection.destroy();
  const giveUp = (): void => {
    silent = true;
    abort();
  };
  let cancelDeadline = countdown(timeout, giveUp);
  signal?.addEventListener('abort', abort);

  async function whyClosed(): Promise<Answer> {
    const cause = await connection.closed;
    const code = codeOf(cause);
    if (silent) return { is: 'silent' };
    if (code === 'ECONNREFUSED') return { is: 'nobody', cause };
    if (code === 'BAD_PACKET') return { is: 'foreign', cause };
    return { is: cause === undefined || code === 'ECONNRESET' || code === 'EPIPE' ? 'lost' : 'error', cause };
  }

  async function converse(): Promise<Answer> {
    if (signal?.aborted) return { is: 'retry' };
    await Promise.race([connection.closed, new Promise<void>(resolve => socket.connect(port, LOOPBACK, resolve))]);
    if (!connection.isOpen) return whyClosed();
    if (socket.localPort === port) {
      // Dialling a free ephemeral port can connect it to itself, which would keep a leader from binding it.
      socket.resetAndDestroy();
      return { is: 'nobody' };
    }
    const party = { channel: join.channel.name, port, from: `${socket.localAddress}:${socket.localPort}`, secret };
    const found = await introduce(connection, party, timeout, { json: { type: 'join', ...join } });
    if (found.is === 'old') return { ...found, connection };
    if (found.is === 'lost') return whyClosed();
    if (found.is === 'busy') return { is: 'retry' };
    if (found.is !== 'trusted') return { is: found.is };

    // The answer may take longer than the handshake: the holder waits for a leader, or probes a grant.
    cancelDeadline();
    cancelDeadline = countdown(timeout + (join.wait ?? 0), giveUp);
    const packet = await connection.nextPacket();
    if (packet?.json.type !== 'verdict') return { is: silent ? 'silent' : 'retry' };
    const verdict = packet.json as unknown as Verdict;
    return verdict.is === 'accepted' ? { ...verdict, connection } : verdict;
  }

  let answer: Answer | undefined;
  try {
    return (answer = await converse());
  } finally {
    cancelDeadline();
    signal?.removeEventListener('abort', abort);
    if (!answer || !('connection' in answer)) abort();
  }
}
