import type { AsyncResource } from 'node:async_hooks';
import type { Encoded } from '../protocol/encoded.js';
import type { Method, Request } from '../protocol/link.js';
import type { CallKind } from '../protocol/messages.js';
import type { Timed } from './deadlines.js';
import type { CallEvent } from './diagnostics.js';

export interface CallOptions {
  /** Rejects the call, and fires the real method's `callSignal()`. */
  signal?: AbortSignal;
  /** The deadline in ms of the whole call. It replaces the method's own and `responseTimeout`. */
  timeout?: number;
}

/** The consuming end of a stream, as the table of calls needs it. */
export interface StreamSink {
  /** Reads that no item has answered yet. */
  readonly reads: number;
  readonly hasItems: boolean;
  item(value: unknown, cost: number): void;
}

/** One call, from when it is made until it settles. It may be sent to several leaders, under a new id each time. */
export class Call implements Request, Timed {
  id = 0;
  readonly kind: CallKind;
  readonly method: Method;
  readonly resolve: (value: unknown) => void;
  readonly reject: (error: unknown) => void;
  /** The caller's own objects, kept until the call goes to another process. */
  args: unknown[] | undefined;
  /** The arguments as they were when the call was made. */
  payload: Encoded | undefined = undefined;
  carrier: unknown = undefined;
  /** The deadline of the whole call, or 0 if it has none. */
  readonly timeout: number;
  left: number;
  timedSince = 0;
  dueAt = 0;
  /** What it counts against the backlog. */
  cost = 0;
  resends = 0;
  readonly signal: AbortSignal | undefined;
  signalSlot = -1;
  /** The caller's async context, for a call that waits and may then run in this process. */
  context: AsyncResource | undefined = undefined;
  stream: StreamSink | undefined = undefined;
  /** What a publication's replay knows this call by. */
  publication: object | undefined = undefined;
  /** A publication sent again. It is held in memory anyway, so the backlog does not count it. */
  isReplay = false;
  observed: CallEvent | undefined = undefined;

  constructor(
    kind: CallKind,
    method: Method,
    args: unknown[] | undefined,
    options: CallOptions | undefined,
    resolve: (value: unknown) => void,
    reject: (error: unknown) => void,
  ) {
    this.kind = kind;
    this.method = method;
    this.args = args;
    this.resolve = resolve;
    this.reject = reject;
    this.timeout = options?.timeout ?? method.timeout;
    this.left = this.timeout || Infinity;
    this.signal = options?.signal;
  }
}
