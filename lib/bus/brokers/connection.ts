import type { Parcel } from '../parcel.js';

/** One message of a batch that was not published. `index` counts the messages before it. */
export interface Refusal {
  index: number;
  code: 'MESSAGE_TOO_LARGE' | 'BROKER_REFUSED';
  reason: string;
}

/** Patterns that the broker would not subscribe to, with its reasons. */
export type RefusedPatterns = Map<string, string>;

export interface Sink {
  /** Called once for a message, however many patterns match it. It may also be one that none matches. */
  message(topic: string, payload: Buffer): void;
  lost(cause: unknown): void;
}

/**
 * One connection to a broker, which never reconnects or resends. A rejection from any method ends it, and after
 * `Sink.lost` its promises need not settle.
 */
export interface Connection {
  open(): Promise<void>;
  /** Sends in order, also across calls, and resolves once the broker has read the batch. */
  publish(parcel: Parcel): Promise<Refusal[]>;
  /** Changes the patterns without disturbing those that stay. Calls do not overlap. */
  update(added: string[], removed: string[]): Promise<RefusedPatterns>;
  /** A round trip: whatever the broker had for this connection has then reached the sink. */
  sync(): Promise<unknown>;
  /** Hangs up at once. Safe at any time, also during `open`. */
  close(): void;
}
