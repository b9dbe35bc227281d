import { pause } from '../time.js';
import { type Command, complain, Exit, type Flags, plainText, wholeFlag } from './command.js';
import { type Census, findPlaces, nothingFound, takeCensus } from './groups.js';
import { type Report, toReport, toTable } from './status_report.js';

/** The ms between the two looks from which a rate is measured. */
const SINGLE_INTERVAL = 250;
const WATCH_INTERVAL = 1000;
const LONGEST_INTERVAL = 3_600_000;

/** The terminal's second screen, without a cursor or line wrapping, and the way back. */
const ENTER_SCREEN = '\x1b[?1049h\x1b[?25l\x1b[?7l';
const LEAVE_SCREEN = '\x1b[?7h\x1b[?25h\x1b[?1049l';

interface Query {
  name: string | undefined;
  port: number | undefined;
  interval: number;
  json: boolean;
  followers: boolean;
}

function print(lines: string[]): void {
  if (lines.length > 0) process.stdout.write(`${lines.join('\n')}\n`);
}

/** JSON leaves some terminal controls as they are; their escapes mean the same to a parser. */
function toJson(report: Report): string[] {
  return [plainText(JSON.stringify(report))];
}

function remarksOn({ channels, unreachable }: Report, { name, port }: Query): string[] {
  if (channels.length + unreachable.length === 0) return [nothingFound(name, port)];
  return unreachable.map(({ message }) => message);
}

async function showOnce(query: Query, signal: AbortSignal): Promise<number> {
  const first = await takeCensus(findPlaces(query.port), query.name, signal);
  // Only those that answered are asked again, so a paused process is waited for once.
  const places = [...new Set(first.sightings.map(({ place }) => place))];
  if (places.length > 0) await pause(query.interval, signal);
  const { sightings, problems } = await takeCensus(places, query.name, signal);
  if (signal.aborted) return Exit.failed;

  const report = toReport({ sightings, problems: [...first.problems, ...problems] }, first);
  print(query.json ? toJson(report) : toTable(report, query.followers));
  const code = report.unreachable.length > 0 ? Exit.failed : sightings.length > 0 ? Exit.ok : Exit.notFound;
  for (const remark of remarksOn(report, query)) complain(code, remark);
  return code;
}

/** Writes over the last frame, which flickers less than clearing it. */
function draw(lines: string[]): void {
  const room = Math.max(2, process.stdout.rows || Infinity);
  const shown = lines.length > room ? [...lines.slice(0, room - 1), `(${lines.length - room + 1} more lines)`] : lines;
  const width = process.stdout.columns || Infinity;
  const clip = (line: string): string => (line.length > width ? `${line.slice(0, width - 1)}>` : line);
  // What lies below is erased before the last line is written: afterwards, a full line would lose its end.
  const erase = (at: number): string => (at === shown.length - 1 ? '\x1b[J' : '\x1b[2K');
  process.stdout.write(`\x1b[H${shown.map((line, at) => erase(at) + clip(line)).join('\n')}`);
}

async function watch(query: Query, signal: AbortSignal): Promise<number> {
  const isScreen = process.stdout.isTTY && process.env.TERM !== 'dumb' && !query.json;
  if (isScreen) process.stdout.write(ENTER_SCREEN);
  try {
    for (let earlier: Census = { sightings: [], problems: [] }; ; await pause(query.interval, signal)) {
      const census = await takeCensus(findPlaces(query.port), query.name, signal);
      if (signal.aborted) return Exit.ok;
      const report = toReport(census, earlier);
      const lines = [...toTable(report, query.followers), ...remarksOn(report, query).map(plainText)];
      const time = new Date().toTimeString().slice(0, 8);
      if (isScreen) draw([`baton status at ${time} (Ctrl-C to leave)`, '', ...lines]);
      else print(query.json ? toJson(report) : [time, ...lines, '']);
      earlier = census;
    }
  } finally {
    if (isScreen) process.stdout.write(LEAVE_SCREEN);
  }
}

function queryOf(name: string | undefined, flags: Flags): Query {
  return {
    name,
    port: wholeFlag(flags, 'port', 1, 65_535),
    interval: wholeFlag(flags, 'interval', 10, LONGEST_INTERVAL) ?? (flags.watch ? WATCH_INTERVAL : SINGLE_INTERVAL),
    json: flags.json === true,
    followers: flags.followers === true,
  };
}

const status: Command = {
  usage: '[CHANNEL] [OPTIONS]',
  help: `Shows the channels that this user's processes lead, or only those called CHANNEL.

Options:
  -p, --port PORT    Only the group on this port
  -f, --followers    A row for every follower, not just for stalled ones
  -w, --watch        Keep showing it until Ctrl-C
      --interval MS  The time over which CALLS/S is measured
                     (default ${SINGLE_INTERVAL}, or ${WATCH_INTERVAL} with --watch)
      --json         One line of JSON for each report

Set TMPDIR and CLUSTER_BATON_SECRET as the processes have them.
Exits with 1 if a process gave no status, and with 3 if no channel was found.`,
  flags: {
    port: { type: 'string', short: 'p' },
    followers: { type: 'boolean', short: 'f' },
    watch: { type: 'boolean', short: 'w' },
    interval: { type: 'string' },
    json: { type: 'boolean' },
  },
  arity: [0, 1],
  run: ([name], flags, signal) => (flags.watch ? watch : showOnce)(queryOf(name, flags), signal),
};

export const commands: Record<string, Command> = { status };
