import { ClusterError } from '../../errors.js';
import type { Json } from '../json.js';

/** One open store or mesh client. Peers are part of the replicated state, so every host sees them all. */
export interface Peer {
  readonly id: string;
  /** Unique among the peers of the moment. */
  readonly name: string;
  readonly pid: number;
  /** Where `pid` has its meaning. */
  readonly place: string;
  /** The leader that it last attached to. */
  readonly host: string;
  readonly data: Json;
}

export type Caller = Pick<Peer, 'id' | 'name'>;
export type PeerEvent = 'join' | 'update' | 'move' | 'leave';

/** A message for a peer. With `ticket`, the sender waits for a reply. */
export type Letter = [topic: string, payload: unknown, from?: string, ticket?: number];

export interface Watch {
  /** Encoded at once, so it may be the machine's own data. */
  snapshot: unknown;
  stop(): void;
}

/**
 * One part of the state. Every leader builds its own from the snapshot and the log, so `apply` and `onPeer` must
 * change it in a way that depends on nothing but their arguments and the replicated state.
 */
export interface Machine {
  /** Applies a stored command and returns its JSON result. To refuse it, throw, having changed nothing. */
  apply(command: Json, peer: string, time: number): unknown;
  onPeer?(event: PeerEvent, peer: Peer, time: number): void;
  /** The state as JSON records of modest size. Nothing is applied until the last has been taken. */
  save(): Iterable<unknown>;
  load(record: Json): void;
  /** Answers `Session.read` (at once, with JSON) and `Session.call`. It changes no replicated state. */
  call?(request: unknown, caller: Caller): unknown;
  /** Starts a feed: the snapshot, then whatever JSON text is given to `emit`. */
  watch?(topic: Json, caller: Caller, emit: (text: string) => void): Watch;
  /** A message from `Context.relay` on another host. */
  relayed?(message: unknown): void;
  /** The log has been replayed: from now on the machine may set timers, submit commands and send letters. */
  start?(): void;
  /** The leader is closing, or is replacing its machines to load a later snapshot. */
  stop?(): void;
}

export interface PeerDirectory {
  get(id: string): Peer | undefined;
  named(name: string): Peer | undefined;
  values(): Iterable<Peer>;
}

/** What the engine does for a machine. Only `peers` is replicated state. */
export interface Context {
  readonly host: string;
  readonly peers: PeerDirectory;
  /** Set during the grace period of a leader that took over with no log: peers may exist that it has not met yet. */
  readonly recovering: Promise<void> | undefined;
  /** Whether the peer is connected to this leader now. */
  isAttached(peer: string): boolean;
  /** Resolves once all that other hosts have had confirmed is applied here. Undefined if there is no need to wait. */
  catchUp(): Promise<void> | undefined;
  /** Stores a command of the leader's own; `apply` gets the host's id as its peer. */
  submit(machine: string, command: unknown): Promise<unknown>;
  /** At most once, on any host. It is kept for a peer that is reconnecting. Throws NO_SUCH_PEER or BACKLOG_FULL. */
  send(peer: string, letter: Letter): void;
  /** To the same machine on every other host, at most once. */
  relay(machine: string, message: unknown): void;
}

export type Machines = Record<string, (context: Context) => Machine>;

/** The call was not run. Its sender attaches and sends it again, so users never see this. */
export function notAttached(): ClusterError {
  return new ClusterError('NOT_ATTACHED', 'the peer has not attached to this leader');
}
