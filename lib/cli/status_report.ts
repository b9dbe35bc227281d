import type { ChannelStatus } from '../protocol/link.js';
import { columns, plainText } from './command.js';
import type { Census, Sighting } from './groups.js';

export interface ChannelReport extends ChannelStatus {
  port: number;
  channel: string;
  /** Null for a leader that the earlier look did not see. */
  callsPerSecond: number | null;
  /** These two are summed over the followers. */
  queuedBytes: number;
  stalls: number;
}

/** What `--json` prints. It holds no digest, since arguments could be guessed from one. */
export interface Report {
  channels: ChannelReport[];
  unreachable: { port: number; pid: number | null; channel: string | null; reason: string; message: string }[];
}

/** The name comes last, where its length and its script cannot push the figures out of line. */
const HEADINGS = ['PORT', 'PID', 'STATE', 'FOLLOWERS', 'SUBS', 'ACTIVE', 'CALLS/S', 'QUEUED', 'STALLS', 'CHANNEL'];

function keyOf({ place, identity, status }: Sighting): string {
  return JSON.stringify([place.port, status.leaderPid, identity]);
}

/** Rates are measured from `earlier` to `census`. */
export function toReport(census: Census, earlier: Census): Report {
  const before = new Map(earlier.sightings.map(sighting => [keyOf(sighting), sighting]));
  const channels = census.sightings.map(sighting => {
    const { place, identity, status, at } = sighting;
    const last = before.get(keyOf(sighting));
    const rate = last ? ((status.calls - last.status.calls) * 1000) / (at - last.at) : NaN;
    const total = (field: 'queuedBytes' | 'stalls'): number => status.followers.reduce((sum, f) => sum + f[field], 0);
    return {
      channel: identity.name,
      port: place.group,
      ...status,
      callsPerSecond: rate >= 0 ? Math.round(rate) : null,
      queuedBytes: total('queuedBytes'),
      stalls: total('stalls'),
    };
  });
  const unreachable = census.problems.map(({ place: { group, pid, channel }, reason, message }) => {
    return { port: group, pid: pid ?? null, channel: channel?.name ?? null, reason, message };
  });
  return { channels, unreachable };
}

function size(bytes: number): string {
  if (bytes < 1024) return String(bytes);
  return bytes < 2 ** 20 ? `${Math.round(bytes / 1024)}K` : `${(bytes / 2 ** 20).toFixed(1)}M`;
}

/** A row for each channel, then one for each follower: all of them, or only those that are stalled. */
function rowsOf(report: ChannelReport, allFollowers: boolean): (string | number)[][] {
  const { channel, state, port, leaderPid, followers, subscriptions, callsInFlight, callsPerSecond } = report;
  const load = [subscriptions, callsInFlight, callsPerSecond ?? '-', size(report.queuedBytes), report.stalls];
  return [
    [port, leaderPid ?? '?', state, followers.length, ...load, channel],
    ...followers
      .filter(follower => allFollowers || follower.stalled)
      .map(({ pid, stalled, subscriptions, callsInFlight, queuedBytes, stalls }) => {
        const who = ['', pid ?? '?', stalled ? 'stalled' : '', ''];
        return [...who, subscriptions, callsInFlight, '', size(queuedBytes), stalls, '  follower'];
      }),
  ];
}

export function toTable({ channels }: Report, allFollowers: boolean): string[] {
  if (channels.length === 0) return [];
  const rows = channels.flatMap(channel => rowsOf(channel, allFollowers));
  return columns([HEADINGS, ...rows.map(row => row.map(cell => plainText(String(cell))))], 'padStart', ' ');
}
