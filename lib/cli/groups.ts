import { setMaxListeners } from 'node:events';
import type { Identity } from '../protocol/identity.js';
import type { Join } from '../protocol/join.js';
import type { ChannelStatus } from '../protocol/link.js';
import { type Answer, ask } from '../transport/dial.js';
import { isRunning, readRecords, recordedGroups } from '../transport/records.js';
import { userFolder } from '../transport/user_folder.js';

/** How long a process gets to answer before it is reported as paused or busy. */
const ANSWER_TIMEOUT = 1000;
/** The most processes that are asked at a time. */
const MAX_DIALS = 128;

/** A port on which channels of a group may be led. */
export interface Place {
  group: number;
  port: number;
  /** Undefined for a port that only the user has named. */
  pid?: number;
  /** The one channel that is led here, unless this is the group's own port. */
  channel?: Identity;
}

export interface Sighting {
  place: Place;
  identity: Identity;
  status: ChannelStatus;
  /** When the answer came, by `performance.now()`. */
  at: number;
}

export interface Problem {
  place: Place;
  reason: Answer['is'];
  message: string;
}

export interface Census {
  sightings: Sighting[];
  problems: Problem[];
}

const EXPLANATIONS: Partial<Record<Answer['is'], string>> = {
  silent: `gave no answer in ${ANSWER_TIMEOUT} ms: it is paused or busy`,
  distrusted: 'has another secret: set CLUSTER_BATON_SECRET to the one that it uses',
  old: 'is a cluster-client process, which reports no status',
  foreign: 'is not a cluster-baton process',
  lost: 'hung up without an answer',
  retry: 'is too busy to answer, or is closing',
};

/** Where this user's live processes listen. A dead one's port may be anybody's by now, so it is never dialled. */
export function findPlaces(group: number | undefined): Place[] {
  if (group === undefined) {
    // An unusable folder would otherwise look like an empty one.
    userFolder();
    return recordedGroups().flatMap(recorded => readRecords(recorded).filter(isRunning));
  }
  const records = readRecords(group);
  const unrecorded = records.some(({ port }) => port === group) ? [] : [{ group, port: group }];
  return [...unrecorded, ...records.filter(isRunning)];
}

export async function askPlace(
  { group, port, channel = { name: '' } }: Place,
  intent: Join['intent'],
  signal: AbortSignal,
): Promise<Answer> {
  const secret = process.env.CLUSTER_BATON_SECRET?.trim() || undefined;
  const join = { intent, channel, group, pid: process.pid };
  const answer = await ask(port, join, { secret, timeout: ANSWER_TIMEOUT, signal });
  if ('connection' in answer) answer.connection.destroy();
  return answer;
}

export function problemAt(place: Place, answer: Answer): Problem {
  const who = place.pid === undefined ? 'the process' : `pid ${place.pid}`;
  const what = place.channel ? `, which leads ${place.channel.name},` : '';
  const detail = answer.is === 'refused' ? answer.message : 'cause' in answer ? String(answer.cause) : answer.is;
  const why = EXPLANATIONS[answer.is] ?? `could not be asked (${detail})`;
  return { place, reason: answer.is, message: `${who} on port ${place.group}${what} ${why}` };
}

/** Asks each place for its channels, or only for those called `name`. The result is sorted by port and name. */
export async function takeCensus(places: Place[], name: string | undefined, signal: AbortSignal): Promise<Census> {
  const sightings: Sighting[] = [];
  const problems: Problem[] = [];
  const isWanted = (channel?: Identity): boolean => !channel || name === undefined || channel.name === name;
  const queue = places.filter(place => isWanted(place.channel)).values();

  // Each dial listens to the signal.
  setMaxListeners(2 * MAX_DIALS, signal);
  async function work(): Promise<void> {
    for (const place of queue) {
      const answer = await askPlace(place, 'status', signal);
      if (answer.is === 'nobody' || answer.is === 'vacant' || signal.aborted) continue;
      if (answer.is !== 'status') problems.push(problemAt(place, answer));
      else {
        for (const { name, digest, ...status } of answer.channels.filter(isWanted)) {
          sightings.push({ place, identity: { name, digest }, status, at: performance.now() });
        }
      }
    }
  }
  await Promise.all(Array.from({ length: Math.min(places.length, MAX_DIALS) }, work));

  const byName = (a: Identity, b: Identity): number => Number(a.name > b.name) - Number(a.name < b.name);
  sightings.sort(
    (a, b) => a.place.group - b.place.group || byName(a.identity, b.identity) || a.place.port - b.place.port,
  );
  problems.sort((a, b) => a.place.group - b.place.group || a.place.port - b.place.port);
  return { sightings, problems };
}

export function nothingFound(name: string | undefined, port: number | undefined): string {
  const what = name === undefined ? 'no channel' : `no channel called ${name}`;
  return `${what} is running ${port === undefined ? 'for this user and TMPDIR' : `on port ${port}`}`;
}
