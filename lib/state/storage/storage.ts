import { ClusterError } from '../../errors.js';

/** The version of everything stored: the layout, the entries, the snapshot, and what each command means. */
export const FORMAT = 1;

export function checkFormat(what: string, format: number): void {
  if (format === FORMAT) return;
  const problem = `${what} has format ${format}, and this release reads format ${FORMAT}`;
  throw new ClusterError('STORE_FORMAT', `${problem}: upgrade cluster-baton`);
}

export interface Snapshot {
  /** The last entry that it includes; 0 for a new store, which has no chunks. */
  position: number;
  chunks: Iterable<string> | AsyncIterable<string>;
}

/**
 * A log of opaque entries, numbered from 1 with no gaps, and a snapshot of its beginning. The storage alone decides
 * the order. An engine applies only what `read` gives it, its own entries too, and skips repeats by itself.
 */
export interface Storage {
  /** Only for a storage that the leaders of several hosts have open at once. */
  readonly link?: HostLink;
  /** Whether the log is lost with its leader. */
  readonly volatile?: boolean;
  snapshot(): Promise<Snapshot>;
  /** The number of the last entry stored. */
  head(): Promise<number>;
  /**
   * Some entries, starting with number `after + 1`. Waits until there is one; gives none once closed, and 'trimmed'
   * if only the snapshot has that entry now. A rejection stops the engine for good.
   */
  read(after: number): Promise<string[] | 'trimmed'>;
  /** Resolves once stored; one runs at a time. Storing an entry twice is harmless, so retry when in doubt. */
  append(entry: string): Promise<void>;
  /**
   * Replaces the snapshot in one step, unless it has a later one, and may then drop the entries up to `position`.
   * In a new store, this is how a copy begins: the next entry appended is number `position + 1`.
   */
  compact(position: number, chunks: string[]): Promise<void>;
  close(): Promise<void>;
}

/** How the leaders that share a storage know of each other, and pass on what is not stored. */
export interface HostLink {
  /** Whether that leader's lease still runs. Say yes when in doubt: after a no, its peers are removed. */
  isAlive(host: string): boolean;
  /** Whether that leader ran on this machine, so that the pids of its peers mean something here. */
  wasHere(host: string): boolean;
  /** Whether a relay to that leader is likely to arrive now. */
  hears(host: string): boolean;
  /**
   * At most once and in order, to one leader or, without `host`, to all the others. Copy `message` before returning.
   * What one leader is known not to have got comes back through `relayed`. A leader's message to itself is never
   * refused, and comes after all that others sent to it before they appended what it has read.
   */
  relay(message: unknown, host?: string): void;
  /** Rejects unless the storage still has what an earlier leader gave to `witnessed`. */
  verify(witness: string): Promise<void>;
}

/** What an engine gives to the storage that it opens. */
export interface StorageUser {
  /** This leader's id, which no other has had. */
  readonly host: string;
  /** How long an append may wait for the storage. */
  readonly timeout: number;
  /** A leader that takes over waits out an outage. One that is opening the store says soon that it cannot. */
  readonly isSuccessor: boolean;
  /** Fires if the engine is closed before it has started. */
  readonly abandoned: AbortSignal;
  /** A message from another leader's `relay`. */
  relayed(message: unknown): void;
  /** Whether the storage can be reached; while it cannot, replicas are marked stale. */
  reachable(yes: boolean, reason?: Error): void;
  /** How far the log had got. Peers keep this, so that data lost during a failover is still missed. */
  witnessed(witness: string): void;
  /** How many chunks of a snapshot have crossed the network, either way. */
  progress?: (done: number, total: number) => void;
}

export type OpenStorage = (user: StorageUser) => Promise<Storage>;
