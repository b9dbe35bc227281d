import { channel } from 'node:diagnostics_channel';

export const diagnostics = {
  callStart: channel('cluster-baton:call:start'),
  callEnd: channel('cluster-baton:call:end'),
  election: channel('cluster-baton:election'),
  stall: channel('cluster-baton:stall'),
};

/** Published when a call is made, and again, with `duration` and any `error`, when it settles. */
export interface CallEvent {
  channel: string;
  method: string;
  /** By `performance.now()`. */
  startedAt: number;
  duration?: number;
  error?: unknown;
}

/** Published each time a client is attached to a ready leader. `pid` is that leader's. */
export interface ElectionEvent {
  channel: string;
  port: number;
  pid?: number;
  role: 'leader' | 'follower' | 'single';
}

/** Published when the peer `pid` has been silent for `ms`. */
export interface StallEvent {
  channel: string;
  port: number;
  pid: number | undefined;
  ms: number;
}
