import type { Encoded } from './encoded.js';
import type { CallKind } from './messages.js';

export const DELEGATE_KINDS = [
  'invoke',
  'invokeOneway',
  'stream',
  'subscribe',
  'unSubscribe',
  'publish',
  'unPublish',
  'close',
] as const;

export type DelegateKind = (typeof DELEGATE_KINDS)[number];

/** One delegated method. */
export interface Method {
  readonly name: string;
  /** Its place in the client's list, by which messages name it. */
  readonly index: number;
  readonly kind: DelegateKind;
  /** Whether the real method is given a trailing callback. */
  readonly callback: boolean;
  readonly isGenerator: boolean;
  readonly idempotent: boolean;
  readonly coalesce: boolean;
  /** Whether a subscription's last value is kept for late subscribers. */
  readonly replay: boolean;
  /** The deadline of the whole call in ms, or 0. */
  readonly timeout: number;
}

/** Whether one method is named as the reverse of another, as `unRegister` is of `register`. */
export function undoes(undo: Method, method: Method): boolean {
  return undo.name.toLowerCase() === `un${method.name}`.toLowerCase();
}

/** A call as a link takes it: a local link reads `args` and `carrier`, a remote one `payload`. */
export interface Request {
  readonly id: number;
  readonly kind: CallKind;
  readonly method: Method;
  readonly args: unknown[] | undefined;
  readonly carrier: unknown;
  readonly payload: Encoded | undefined;
  /** How many ms the caller will still wait. */
  readonly left: number;
}

/** A host as a client sees it, in this process or another. */
export interface Link {
  readonly isLocal: boolean;
  /** The largest value that both ends accept. */
  readonly limit: number;
  /** Bytes that wait to be written. */
  readonly queued: number;
  call(request: Request): void;
  cancel(id: number): void;
  /** A stream's consumer has used up items of this `cost` and asks for `reads` more. False if not yet reported. */
  pull(id: number, cost: number, reads: number): boolean;
  /** `subject` is [key, registration]. */
  subscribe(id: number, method: Method, subject: Encoded): void;
  unsubscribe(id: number): void;
  listen(event: string, wanted: boolean): void;
}

/** What a link tells its client. None of these throws. */
export interface Inbox {
  ready(): void;
  notReady(error: unknown): void;
  /** The leader is closing, and will never start a call with a higher id. */
  leaving(lastStarted: number): void;
  started(id: number): void;
  resolve(id: number, value: unknown): void;
  reject(id: number, error: unknown): void;
  item(id: number, value: unknown, cost: number): void;
  push(id: number, value: unknown): void;
  dropped(id: number, error: unknown): void;
  event(name: string | symbol, args: unknown[]): void;
  error(error: unknown): void;
  gap(): void;
}

export interface FollowerStatus {
  /** Undefined for a cluster-client process. */
  pid: number | undefined;
  subscriptions: number;
  callsInFlight: number;
  /** Bytes that wait for this follower to read them. */
  queuedBytes: number;
  stalled: boolean;
  stalls: number;
}

export interface ChannelStatus {
  leaderPid: number | undefined;
  state: 'starting' | 'ready' | 'failed' | 'closing';
  followers: FollowerStatus[];
  /** Subscriptions that the real client holds. */
  subscriptions: number;
  callsInFlight: number;
  /** Calls that this leader has started since it was elected. */
  calls: number;
}
