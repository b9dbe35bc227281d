import type { Identity } from './identity.js';
import type { ChannelStatus } from './link.js';

/** The first thing said once both sides have proved themselves. */
export type Join = {
  /** `find` only asks where a channel is; `status` needs no channel. */
  intent: 'follow' | 'find' | 'status' | 'resign';
  channel: Identity;
  /** The port that the group races for, which is not the port of a granted channel. */
  group: number;
  /** A digest of the scope, when the port was derived from one. */
  scope?: string;
  pid: number;
  /** The asker listens on this port, and wants the channel if nobody has it. */
  claim?: number;
  /** How many ms to hold back a `vacant` answer in case the channel appears. */
  wait?: number;
  follower?: FollowerTerms;
};

export interface FollowerTerms {
  methods: string[];
  canLead: boolean;
  transcoded: boolean;
  maxMessageSize: number;
}

export type Verdict =
  /** Batches follow. */
  | { is: 'accepted'; pid: number; maxMessageSize: number }
  | { is: 'here' }
  | { is: 'redirect'; port: number }
  /** `differing` lists the arguments in which another client of that name differs. */
  | { is: 'vacant'; differing?: string[] }
  | { is: 'granted' }
  | { is: 'retry'; why?: string }
  | { is: 'refused'; code: string; message: string; pid: number }
  | { is: 'status'; channels: (ChannelStatus & Identity)[] }
  | { is: 'resigning'; hasSuccessor: boolean };
