import { ClusterError } from '../../errors.js';
import { deepFreeze, type Json } from '../json.js';
import type { Caller, Machine, Peer, PeerDirectory, PeerEvent, Watch } from './machine.js';
import type { State } from './state.js';

/** A command that gives a peer back something of its own, if it finds that it was removed. */
export type Restoration = [machine: string, command: unknown];

export type PeerCommand =
  | ['join', Peer, Restoration[]]
  | ['data', Json]
  /** Ignored if the peer has moved on from that host. */
  | ['leave', id: string, host?: string];

export type PeerInfo = Pick<Peer, 'name' | 'pid'>;

const MAX_PEERS = 100_000;

function infoOf({ name, pid }: Peer): PeerInfo {
  return { name, pid };
}

/** The registry of peers, itself a machine. */
export class Peers implements Machine, PeerDirectory {
  readonly #byId = new Map<string, Peer>();
  readonly #byName = new Map<string, Peer>();
  readonly #watchers = new Set<(text: string) => void>();
  readonly #state: State;
  readonly #changed: (event: PeerEvent, peer: Peer) => void;

  constructor(state: State, changed: (event: PeerEvent, peer: Peer) => void) {
    this.#state = state;
    this.#changed = changed;
  }

  get(id: string): Peer | undefined {
    return this.#byId.get(id);
  }

  named(name: string): Peer | undefined {
    return this.#byName.get(name);
  }

  values(): Iterable<Peer> {
    return this.#byId.values();
  }

  apply(stored: Json, sender: string, time: number): void {
    const command = stored as PeerCommand;
    if (command[0] === 'join') return this.#join(command[1], command[2], time);
    if (command[0] === 'data') {
      const peer = this.get(sender);
      if (!peer) throw noSuchPeer(sender);
      return this.#record('update', { ...peer, data: command[1] }, time);
    }
    const peer = this.get(command[1]);
    if (peer && peer.host === (command[2] ?? peer.host)) this.#record('leave', peer, time);
  }

  call(): PeerInfo[] {
    return [...this.values()].map(infoOf);
  }

  /** Each event is a peer's id, then who it is or null once it has left. */
  watch(_topic: Json, _caller: Caller, emit: (text: string) => void): Watch {
    this.#watchers.add(emit);
    return {
      snapshot: [...this.values()].map(peer => [peer.id, infoOf(peer)]),
      stop: () => this.#watchers.delete(emit),
    };
  }

  save(): Iterable<Peer> {
    return this.values();
  }

  load(record: Json | Peer): void {
    const peer = deepFreeze(record as Peer);
    this.#byId.set(peer.id, peer);
    this.#byName.set(peer.name, peer);
  }

  #join(peer: Peer, restorations: Restoration[], time: number): void {
    const known = this.get(peer.id);
    if (known) return this.#record('move', { ...known, host: peer.host }, time);
    const rival = this.named(peer.name);
    if (rival) throw new ClusterError('NAME_TAKEN', `the name "${peer.name}" is in use by process ${rival.pid}`);
    if (this.#byId.size >= MAX_PEERS) throw new ClusterError('TOO_LARGE', `there are ${MAX_PEERS} peers already`);
    this.#record('join', peer, time);
    for (const [machine, command] of restorations) {
      try {
        this.#state.machine(machine).apply(command as Json, peer.id, time);
      } catch {
        // Another peer took that key meanwhile, and keeps it.
      }
    }
  }

  #record(event: PeerEvent, peer: Peer, time: number): void {
    if (event === 'leave') {
      this.#byId.delete(peer.id);
      this.#byName.delete(peer.name);
    } else this.load(peer);
    this.#changed(event, peer);
    for (const machine of this.#state.machines.values()) machine.onPeer?.(event, peer, time);
    if (event !== 'join' && event !== 'leave') return;
    for (const emit of this.#watchers) emit(JSON.stringify([peer.id, event === 'join' ? infoOf(peer) : null]));
  }
}

export function noSuchPeer(name: string): ClusterError {
  return new ClusterError('NO_SUCH_PEER', `the peer "${name}" is not connected`);
}
