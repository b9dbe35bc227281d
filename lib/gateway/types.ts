import type { EventEmitter } from 'node:events';
import type { IncomingMessage } from 'node:http';
import type { ClusterError } from '../errors.js';
import type { DocumentKinds, Store } from '../state/index.js';
import type { Grant } from './grant.js';
import type { Limits } from './limits.js';

export interface Visitor {
  request: IncomingMessage;
  /** The client's token. If it has none this rejects, and the client is refused unless that is caught. */
  readToken(this: void): Promise<string>;
}

type Verdict<Kinds> = Grant<Kinds> | undefined | null | false;
/** Anything but a grant refuses the client. */
export type Authorize<Kinds = DocumentKinds> = (visitor: Visitor) => Verdict<Kinds> | Promise<Verdict<Kinds>>;

export interface GatewayOptions<Kinds = DocumentKinds> {
  store: Store<Kinds>;
  /** Runs for every connection, and again each time that a client reconnects. */
  authorize: Authorize<NoInfer<Kinds>>;
  /** The sites other than this one whose pages may connect, such as `https://app.example.com`. */
  origins?: readonly string[];
  /** Takes only the upgrades at this path and below it, and leaves the rest to other listeners. */
  path?: string;
  limits?: Partial<Limits>;
}

export interface GatewayEvents {
  /** A client or one of its frames was turned down. The error has the full text, which the client may not have had. */
  refusal: [error: ClusterError, request: IncomingMessage];
  /** A client was told only "Internal error". With no listener it is a process warning. */
  error: [error: unknown, request: IncomingMessage];
}

export interface Gateway extends EventEmitter<GatewayEvents> {
  readonly connections: number;
  /** Closes this gateway's connections, or one user's, at once. Their clients come back through `authorize`. */
  reauthorize(user?: string): void;
  /** Answers what the clients have sent, then lets them go. The server and the store stay open. */
  close(): Promise<void>;
}
