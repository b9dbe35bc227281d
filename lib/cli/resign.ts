import { pause } from '../time.js';
import { type Command, complain, Exit, type Flags, plainText, UsageError, wholeFlag } from './command.js';
import { askPlace, findPlaces, nothingFound, problemAt, type Sighting, takeCensus } from './groups.js';

const DEFAULT_TIMEOUT = 30_000;
const LONGEST_TIMEOUT = 3_600_000;
const POLL = 25;

/** The channel's next ready leader. One that has resigned is `closing`, so it is never taken for its successor. */
async function successorOf(old: Sighting, timeout: number, signal: AbortSignal): Promise<Sighting | undefined> {
  const { name, digest } = old.identity;
  for (const end = performance.now() + timeout; !signal.aborted && performance.now() < end; await pause(POLL, signal)) {
    const { sightings } = await takeCensus(findPlaces(old.place.group), name, signal);
    const next = sightings.find(({ identity, status }) => identity.digest === digest && status.state === 'ready');
    if (next) return next;
  }
  return undefined;
}

async function handOver(leader: Sighting, timeout: number, signal: AbortSignal): Promise<number> {
  const { place, identity, status } = leader;
  const who = `pid ${status.leaderPid}`;
  const answer = await askPlace({ ...place, channel: identity }, 'resign', signal);
  if (answer.is !== 'resigning') return complain(Exit.failed, problemAt(place, answer).message);
  if (!answer.hasSuccessor) {
    const why = 'it is pinned with isLeader, or has no follower that may lead';
    return complain(Exit.failed, `${who} still leads ${identity.name}: ${why}`);
  }
  const next = await successorOf(leader, timeout, signal);
  if (!next) return complain(Exit.failed, `${who} has resigned, but ${identity.name} has no ready leader yet`);
  const { leaderPid } = next.status;
  // A worker thread's client has the pid of its process.
  if (leaderPid === status.leaderPid && !status.followers.some(({ pid }) => pid === leaderPid)) {
    return complain(Exit.failed, `no follower took over, so ${who} leads ${identity.name} again`);
  }
  process.stdout.write(`${plainText(`${identity.name}: ${who} handed over to pid ${leaderPid}`)}\n`);
  return Exit.ok;
}

async function run([name]: string[], flags: Flags, signal: AbortSignal): Promise<number> {
  const port = wholeFlag(flags, 'port', 1, 65_535);
  const pid = wholeFlag(flags, 'pid', 1, 2 ** 32 - 1);
  const timeout = wholeFlag(flags, 'timeout', 1, LONGEST_TIMEOUT) ?? DEFAULT_TIMEOUT;
  const places = findPlaces(port).filter(place => pid === undefined || (place.pid ?? pid) === pid);
  const { sightings, problems } = await takeCensus(places, name, signal);
  const leaders = sightings.filter(({ status }) => pid === undefined || status.leaderPid === pid);
  if (signal.aborted) return Exit.failed;

  if (leaders.length > 1) {
    const choices = leaders.map(({ place, status }) => `--port ${place.group} --pid ${status.leaderPid}`);
    throw new UsageError(`${leaders.length} channels are called ${name}: choose with ${choices.join(' or ')}`);
  }
  for (const { message } of problems) complain(Exit.failed, message);
  if (leaders[0]) return handOver(leaders[0], timeout, signal);
  if (problems.length > 0) return Exit.failed;
  return complain(Exit.notFound, nothingFound(name, port) + (pid === undefined ? '' : ` with the leader ${pid}`));
}

const resign: Command = {
  usage: 'CHANNEL [OPTIONS]',
  help: `Makes the leader of CHANNEL finish its calls, close its real client and become a
follower, then waits until the next leader is ready.

Options:
  -p, --port PORT   Only in the group on this port
      --pid PID     Only if this process leads it
      --timeout MS  How long to wait for the next leader (default ${DEFAULT_TIMEOUT})

Set TMPDIR and CLUSTER_BATON_SECRET as the processes have them.
Exits with 1 if nobody took over, and with 3 if the channel was not found.`,
  flags: { port: { type: 'string', short: 'p' }, pid: { type: 'string' }, timeout: { type: 'string' } },
  arity: [1, 1],
  run,
};

export const commands: Record<string, Command> = { resign };
