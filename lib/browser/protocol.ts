// What the gateway and the browser client say to each other. Every frame is text.
import type { DocumentEvent } from '../state/documents/rules.js';
import type { TreeChange, TreeEntry } from '../state/tree/operations.js';

/** A client that asks for no subprotocol is spoken to as shared-reducer's server would. */
export const SUBPROTOCOL = 'baton.1';

/** The frames that are not JSON, in both protocols. */
export const Signal = { ping: 'P', pong: 'p', close: 'X', closeAck: 'x' } as const;

export const CloseCode = {
  tooLarge: 1009,
  internal: 1011,
  tryAgain: 1013,
  badHello: 4400,
  refused: 4401,
  notFound: 4404,
  timeout: 4408,
} as const;

/** The client's first frame. `key` is its secret: whoever has it, as the same user, is the same writer. */
export interface Hello {
  key: string;
  token?: string;
}

/** Ends the handshake. A document's `init` comes before it. */
export interface Welcome {
  /** If this is not what it was on the last connection, the gateway would not recognise a repeat. */
  writer: string;
  time: number;
  frameSize: number;
  stale: boolean;
}

export type Request =
  | { change: unknown; events?: readonly DocumentEvent[]; seq: number }
  | { batch: unknown[]; seq: number }
  | { transient: string; value: unknown }
  | { get: string }
  | { entries: string }
  | { listen: string; view: number }
  | { unlisten: number };

/** Each request has one. On the wire a request ends with its `id`, and a repeat also has `at`, when it was first sent. */
export type Answer = { id: number; value?: unknown } | { id?: number; error: string; code: string };

export type News =
  | { init: unknown; seq: number }
  /** `seq` is there if the change is this client's. */
  | { change: unknown; events?: DocumentEvent[]; seq?: number }
  | { deleted: true }
  | { view: number; snapshot: TreeEntry[] }
  | { view: number; changes: TreeChange[] };

export type ServerFrame = Answer | News | { welcome: Welcome } | { stale: boolean };
