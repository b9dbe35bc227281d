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
