import { Follower } from '../follower/follower.js';
import type { Host } from '../host/host.js';
import { LocalLink } from '../host/local_link.js';
import type { Codec } from '../protocol/codec.js';
import type { Inbox, Link } from '../protocol/link.js';
import type { Connection, Wire } from '../transport/connection.js';

export type Role = 'leader' | 'follower' | 'single';

export interface Ending {
  /** Calls after this id are sure not to have reached the leader. */
  lastSent: number;
  cause?: unknown;
}

/** A client's time with one leader. */
export interface Term {
  readonly role: Role;
  /** Undefined for a cluster-client process. */
  readonly leaderPid: number | undefined;
  readonly link: Link;
  readonly ended: Promise<Ending>;
  /** Whether a follower could take over. */
  readonly hasSuccessor: boolean;
  start(): void;
  /** Resolves once nothing of the term is left. Safe to repeat. */
  close(): Promise<void>;
}

/** What lets other clients reach a host, and keeps them from building another. */
export interface Seat {
  readonly role: 'leader' | 'single';
  readonly host: Host;
  readonly hasSuccessor: boolean;
  start(): void;
  /** Closes the host, if no one else needs it, and only then gives up the place. Rejects if the real client does. */
  vacate(): Promise<void>;
  /** Sends the followers away. */
  dismiss(): Promise<void>;
}

/** A term with a host in this process. */
export class LeadingTerm implements Term {
  readonly leaderPid = process.pid;
  readonly role: Role;
  readonly link: LocalLink;
  readonly ended: Promise<Ending>;
  readonly #seat: Seat;
  readonly #inbox: Inbox;
  #end!: (ending: Ending) => void;
  #closing: Promise<void> | undefined;

  constructor(seat: Seat, inbox: Inbox, codec: Codec) {
    this.#seat = seat;
    this.#inbox = inbox;
    this.role = seat.role;
    this.link = new LocalLink(seat.host, inbox, codec);
    this.ended = new Promise(resolve => (this.#end = resolve));
  }

  get hasSuccessor(): boolean {
    return this.#seat.hasSuccessor;
  }

  start(): void {
    this.link.start();
    this.#seat.start();
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  async #close(): Promise<void> {
    const hadFailed = this.#seat.host.state === 'failed';
    // A real client that failed to start has been reported once, and often cannot close either.
    await this.#seat.vacate().catch((error: unknown) => hadFailed || this.#inbox.error(error));
    this.link.close();
    this.#end({ lastSent: Infinity });
    await this.#seat.dismiss();
  }
}

/** How long the leader gets to read what a closing follower has sent. */
const LINGER = 250;

/** A term with a host in another process, or in this one behind its port. */
export class FollowingTerm implements Term {
  readonly role = 'follower';
  readonly hasSuccessor = false;
  readonly leaderPid: number | undefined;
  readonly link: Follower;
  readonly ended: Promise<Ending>;
  readonly start: () => void;
  readonly #connection: Connection;

  constructor(connection: Connection, wire: Wire, pid: number | undefined, limit: number, inbox: Inbox, codec: Codec) {
    this.#connection = connection;
    this.leaderPid = pid;
    this.link = new Follower(connection, wire, inbox, codec, limit);
    wire.use(codec, limit);
    this.start = () => wire.start(this.link);
    this.ended = connection.closed.then(cause => ({
      lastSent: wire === connection ? connection.lastWrittenCall : Infinity,
      cause,
    }));
  }

  close(): Promise<void> {
    return this.#connection.end(LINGER);
  }
}
