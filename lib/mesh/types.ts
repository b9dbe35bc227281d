import type { ConnectionOptions } from '../state/engine/session.js';
import type { Metadata, Query } from './query/types.js';

/** Names one peer of a namespace. It is also a query for that peer. */
export interface Sender {
  application: string;
  clientId: string;
}

export interface ClientInfo<Meta = Metadata> extends Sender {
  pid: number;
  restricted: boolean;
  address: string | null;
  metadata: Meta;
}

/** What it returns or throws is the answer to `dispatch`. */
export type Operation = { run(payload: unknown, from: Sender): unknown }['run'];

export interface MeshOptions<Meta = Metadata> extends ConnectionOptions {
  application: string;
  /** Unique within the application. Random unless given; a fixed one gets the same keys back after a restart. */
  clientId?: string;
  /** Peers, messages, queues and operations of different namespaces never meet. 'default' unless given. */
  namespace?: string;
  metadata?: Partial<Meta>;
  /** Only a query with `restricted: true` reaches this peer. */
  restricted?: boolean;
  /** The base URL of this peer's HTTP server, for `proxy`. */
  address?: string;
  operations?: Record<string, Operation>;
}

export interface Outgoing<Meta = Metadata> {
  query: Query<Meta>;
  /** Plain JSON or a Buffer. It is copied at once. */
  payload?: unknown;
  /** Passed on unread. */
  nonce?: string;
}

export interface Message<Payload = unknown> {
  readonly payload: Payload;
  readonly from: Sender;
  readonly nonce: string | undefined;
  readonly isBroadcast: boolean;
  /** Whether it came from `request` and has not been answered yet. */
  readonly expectsReply: boolean;
  /** Resolves the sender's `request`. Returns false, and does nothing, if no reply is expected. */
  reply(value?: unknown): boolean;
  /** Rejects the sender's `request` with the error's code and message. Returns what `reply` would. */
  fail(error: unknown): boolean;
}

export type PresenceEvent = 'join' | 'update' | 'leave';

export interface ProxyRequest {
  /** A path, with any query string, under the peer's address. */
  route: string;
  method?: string;
  headers?: Record<string, string>;
  /** A plain object or a list is sent as JSON. */
  body?: string | object;
  /** Covers the whole exchange, reading the response's body too. 10,000 ms. */
  timeout?: number;
  signal?: AbortSignal;
}

export interface OutgoingJob<Meta = Metadata> {
  queue: string;
  /** Which subscribers may have it, judged when it is delivered. */
  query?: Query<Meta>;
  /** Plain JSON. */
  payload: unknown;
  nonce?: string;
  /** How many deliveries may fail before it becomes a dead letter. 5. */
  attempts?: number;
  /** The wait after the first failure. It doubles with each, up to an hour. 1,000 ms. */
  backoff?: number;
  /** Rejects with QUEUE_FULL if the queue has this many messages, dead letters included. 1,000,000. */
  maxDepth?: number;
}

export interface SubscribeOptions {
  /** How many unacknowledged messages this peer may hold. 1. */
  prefetch?: number;
  /** How long it may hold each. 30,000 ms. */
  ackDeadline?: number;
}

export interface StoredJob<Payload = unknown> {
  readonly queue: string;
  /** The same in every delivery. */
  readonly id: number;
  readonly payload: Payload;
  readonly from: Sender;
  readonly nonce: string | undefined;
}

/** Each method resolves to true once stored, and to false if this delivery is over or that could not be confirmed. */
export interface QueueMessage<Payload = unknown> extends StoredJob<Payload> {
  /** Counts from 1. */
  readonly attempt: number;
  ack(): Promise<boolean>;
  /** Fails this attempt. `delay` replaces the backoff, and `retry: false` makes it a dead letter at once. */
  nack(options?: { reason?: string; delay?: number; retry?: boolean }): Promise<boolean>;
  /** Sets the deadline to `ms` from now; by default, to the subscription's `ackDeadline` from now. */
  extend(ms?: number): Promise<boolean>;
}

export interface DeadLetter<Payload = unknown> extends StoredJob<Payload> {
  readonly query: Query;
  readonly attempts: number;
  /** Why the last attempt failed. */
  readonly reason: string;
}

export interface QueueStats {
  queue: string;
  waiting: number;
  /** Those of `waiting` that no subscriber matches. */
  unmatched: number;
  /** Delivered and not yet acknowledged. */
  active: number;
  /** Waiting out a backoff. */
  delayed: number;
  dead: number;
  consumers: number;
}

export interface MeshEvents<Payload = unknown> {
  message: [message: Message<Payload>];
  queueMessage: [message: QueueMessage<Payload>];
  stale: [stale: boolean];
  /** Trouble in the background. With no listener it is a process warning. */
  error: [error: unknown];
}
