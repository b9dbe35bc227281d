import { hash } from 'node:crypto';
import { existsSync, readlinkSync } from 'node:fs';
import { hostname } from 'node:os';
import { serialize, deserialize } from 'node:v8';
import { ClusterError, codeOf } from '../../errors.js';
import type { HostLink } from '../storage/storage.js';
import type { Attachment } from './attachment.js';
import type { Letter, Peer, PeerDirectory, PeerEvent } from './machine.js';
import { noSuchPeer } from './peers.js';

/** What leaders relay to each other. */
export type Relayed =
  ['letter', peer: string, Letter] | ['left', peer: string] | ['machine', name: string, message: unknown];

const MAX_HELD_SIZE = 64 * 2 ** 20;
const RETRY_REMOVAL_AFTER = 5000;
const PID_NAMESPACE = '/proc/self/ns/pid';

/** Two processes with the same place can see each other's pids. */
export function placeOfProcess(): string {
  const namespace = existsSync(PID_NAMESPACE) ? readlinkSync(PID_NAMESPACE) : '';
  return hash('sha256', `${hostname()} ${namespace}`).slice(0, 16);
}

export function hasExited(pid: number): boolean {
  try {
    return !process.kill(pid, 0);
  } catch (error) {
    return codeOf(error) === 'ESRCH';
  }
}

export interface RosterUser {
  readonly host: string;
  readonly grace: number;
  readonly link: HostLink | undefined;
  readonly peers: PeerDirectory;
  readonly recovering: Promise<void> | undefined;
  remove(peer: string, host: string): void;
}

/** Where each peer is, as one leader sees it: gets letters to them, and removes those that stay away. */
export class Roster {
  readonly attachments = new Map<string, Attachment>();
  readonly #user: RosterUser;
  readonly #place = placeOfProcess();
  /** When each absent peer is next due for removal. */
  #absent = new Map<string, { due: number; tried: boolean }>();
  readonly #held = new Map<string, Buffer[]>();
  #heldSize = 0;
  #sweptAt = performance.now();

  constructor(user: RosterUser) {
    this.#user = user;
  }

  isAttached(id: string): boolean {
    return this.attachments.get(id)?.caller !== undefined;
  }

  send(id: string, letter: Letter): void {
    const attachment = this.attachments.get(id);
    if (attachment?.caller) return attachment.tell('letter', letter);
    const peer = this.#user.peers.get(id);
    if (peer && this.#canRelayTo(peer) && !this.#held.has(id))
      return this.#user.link?.relay(['letter', id, letter], peer.host);
    if (!peer && !attachment && !this.#user.recovering) throw noSuchPeer(id);
    const copy = serialize(letter);
    if (this.#heldSize + copy.length > MAX_HELD_SIZE) {
      throw new ClusterError('BACKLOG_FULL', `${MAX_HELD_SIZE} bytes of messages are waiting for peers to reconnect`);
    }
    this.#heldSize += copy.length;
    if (!this.#held.get(id)?.push(copy)) this.#held.set(id, [copy]);
  }

  /** For a letter whose sender can no longer be told of a failure. */
  forward(id: string, letter: Letter): void {
    try {
      this.send(id, letter);
    } catch {
      // Delivery is at most once.
    }
  }

  /** Sends on, or drops if the peer has gone, what was kept for it. */
  release(id: string): void {
    const held = this.#held.get(id) ?? [];
    this.#held.delete(id);
    for (const copy of held) {
      this.#heldSize -= copy.length;
      this.forward(id, deserialize(copy) as Letter);
    }
  }

  onPeer(event: PeerEvent, { id, host }: Peer): void {
    if (event === 'update') return;
    if (event === 'leave') {
      this.dismiss(this.attachments.get(id));
      const { link, host: here } = this.#user;
      // Sent to ourselves, the news comes after any reply that the peer made before it left.
      if (link && host !== here) link.relay(['left', id] satisfies Relayed, here);
      else this.tellLeft(id);
    }
    if (event === 'leave' || host !== this.#user.host) this.release(id);
  }

  tellLeft(id: string): void {
    for (const attachment of this.attachments.values()) attachment.tell('left', id);
  }

  /** Makes a peer attach again. */
  dismiss(attachment: Attachment | undefined): void {
    attachment?.reset();
    attachment?.tell('again');
  }

  /** Time for which this process itself stood still is not counted against a peer. */
  sweep(interval: number): void {
    const now = performance.now();
    const pause = Math.max(0, now - this.#sweptAt - interval);
    this.#sweptAt = now;
    const earlier = this.#absent;
    this.#absent = new Map();
    for (const peer of this.#user.peers.values()) {
      if (this.attachments.has(peer.id) || this.#isElsewhere(peer)) continue;
      let absence = earlier.get(peer.id);
      if (absence) absence.due += pause;
      else absence = { due: now + this.#user.grace, tried: false };
      if (now >= absence.due || (!absence.tried && this.#isKnownDead(peer))) {
        absence = { due: now + RETRY_REMOVAL_AFTER, tried: true };
        this.#user.remove(peer.id, peer.host);
      }
      this.#absent.set(peer.id, absence);
    }
    if (this.#user.recovering) return;
    for (const id of this.#held.keys()) {
      const peer = this.#user.peers.get(id);
      if (peer ? this.#canRelayTo(peer) : !this.attachments.has(id)) this.release(id);
    }
  }

  #isElsewhere({ host }: Peer): boolean {
    return host !== this.#user.host && this.#user.link?.isAlive(host) === true;
  }

  #canRelayTo(peer: Peer): boolean {
    return this.#isElsewhere(peer) && this.#user.link!.hears(peer.host);
  }

  #isKnownDead({ place, pid, host }: Peer): boolean {
    return (this.#user.link?.wasHere(host) ?? true) && place === this.#place && hasExited(pid);
  }
}
