import { createReadStream, existsSync } from 'node:fs';
import { rename, rm, stat, writeFile } from 'node:fs/promises';
import { addAbortSignal } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { ClusterError, messageOf } from '../errors.js';
import { machines as mesh } from '../mesh/join.js';
import { checkCopyIn, copyIn, copyOut, type CopyOptions } from '../state/copy.js';
import type { Machines } from '../state/engine/machine.js';
import { machines as state } from '../state/store.js';
import { type Archive, linesOf, readArchive } from './archive.js';
import { type Command, complain, Exit, type Flags, UsageError } from './command.js';

const SPACES = new Map<string, Machines>(Object.entries({ state, mesh }));
const QUIET = { quiet: { type: 'boolean', short: 'q' } } as const;
const STORE_URL = /^(file|rediss?):/i;

/** An error about a file quotes its name, and a URL may hold a password. */
function checkIsFile(file: string): void {
  if (STORE_URL.test(file)) throw new UsageError('to copy a store, run: baton export FROM | baton import TO');
}

function sizeText(size: number): string {
  return size < 2 ** 20 ? `${Math.ceil(size / 1024)} KiB` : `${(size / 2 ** 20).toFixed(1)} MiB`;
}

function sizeOf(archive: Archive): number {
  return [...archive.values()].flat().reduce((sum, chunk) => sum + chunk.length, 0);
}

/** One line on a terminal. In a log, a line for each stage and then one a second at most. */
class Progress {
  readonly #isQuiet: boolean;
  #stage = '';
  #shownAt = 0;

  constructor(flags: Flags) {
    this.#isQuiet = flags.quiet === true;
  }

  show(stage: string, amount = ''): void {
    const { isTTY } = process.stderr;
    if (this.#isQuiet || (stage === this.#stage && performance.now() - this.#shownAt < (isTTY ? 100 : 1000))) return;
    [this.#stage, this.#shownAt] = [stage, performance.now()];
    const line = amount ? `${stage}: ${amount}` : stage;
    process.stderr.write(isTTY ? `\r\x1b[K${line}` : `${line}\n`);
  }

  /** Counts what passes through. */
  async *meter(stage: string, texts: Iterable<string> | AsyncIterable<string>, total: number): AsyncIterable<string> {
    let size = 0;
    for await (const text of texts) {
      size += text.length;
      this.show(stage, total > 0 ? `${sizeText(Math.min(size, total))} of ${sizeText(total)}` : sizeText(size));
      yield text;
    }
  }

  copying(stage: string, signal: AbortSignal): CopyOptions {
    this.show(stage);
    return { signal, progress: (done, total) => this.show(stage, `chunk ${done} of ${total}`) };
  }

  /** Leaves the line free for what is printed next, be it an error. */
  async during(work: () => Promise<Archive>, verb: string): Promise<number> {
    const archive = await work().finally(() => process.stderr.isTTY && this.#stage && process.stderr.write('\r\x1b[K'));
    if (archive.size === 0) return complain(Exit.notFound, 'there is no store at that URL');
    if (!this.#isQuiet)
      process.stderr.write(`${verb} ${[...archive.keys()].join(' and ')}: ${sizeText(sizeOf(archive))}\n`);
    return Exit.ok;
  }
}

async function exportTo(url: string, file: string, progress: Progress, signal: AbortSignal): Promise<Archive> {
  const archive: Archive = new Map();
  for (const [space, machines] of SPACES) {
    const chunks = await copyOut(url, space, machines, progress.copying(`Reading ${space}`, signal));
    if (chunks) archive.set(space, chunks);
  }
  if (archive.size === 0) return archive;
  const lines = progress.meter('Writing', linesOf(archive), sizeOf(archive));
  if (file === '-') await pipeline(lines, process.stdout, { signal, end: false });
  else {
    // The last good backup stays until the new one is whole and on the disk.
    const draft = `${file}.${process.pid}.part`;
    await writeFile(draft, lines, { mode: 0o600, flag: 'wx', flush: true, signal })
      .then(() => rename(draft, file))
      .finally(() => rm(draft, { force: true }));
  }
  return archive;
}

async function importFrom(url: string, file: string, progress: Progress, signal: AbortSignal): Promise<Archive> {
  const total = file === '-' ? 0 : (await stat(file)).size;
  const input = addAbortSignal(signal, file === '-' ? process.stdin : createReadStream(file)).setEncoding('utf8');
  const archive = await readArchive(progress.meter('Reading', input, total));
  const stored: string[] = [];
  for (const [space, chunks] of archive) {
    const machines = SPACES.get(space);
    if (!machines) throw new ClusterError('STORE_FORMAT', `the export holds "${space}", which this release lacks`);
    const isDue = await checkCopyIn(url, space, machines, chunks, progress.copying(`Checking ${space}`, signal));
    if (!isDue) stored.push(space);
  }
  for (const [space, chunks] of archive) {
    if (stored.includes(space)) continue;
    await copyIn(url, space, chunks, progress.copying(`Storing ${space}`, signal)).catch((cause: unknown) => {
      if (stored.length === 0) throw cause;
      const problem = `imported ${stored.join(' and ')}, but not ${space}: ${messageOf(cause)}`;
      throw new ClusterError(
        'IMPORT_UNFINISHED',
        `${problem}. Leave the target unused, and run the same command again`,
        { cause },
      );
    });
    stored.push(space);
  }
  return archive;
}

export const commands: Record<string, Command> = {
  export: {
    usage: 'URL [FILE]',
    help: `Writes the keys, documents and queues at a file: or redis:// URL to FILE, or to
standard output. The store may be in use. The exit code is 3 if there is none.

  -f, --force      Replace FILE if it exists
  -q, --quiet      Show no progress`,
    flags: { ...QUIET, force: { type: 'boolean', short: 'f' } },
    arity: [1, 2],
    async run([url, file = '-'], flags, signal) {
      checkIsFile(file);
      if (file !== '-' && existsSync(file)) {
        if (!(await stat(file)).isFile()) throw new UsageError(`${file} is not a plain file`);
        if (!flags.force) return complain(Exit.failed, `${file} exists; --force replaces it`);
      }
      const progress = new Progress(flags);
      return progress.during(() => exportTo(url!, file, progress, signal), 'Exported');
    },
  },
  import: {
    usage: 'URL [FILE]',
    help: `Makes a new store at a file: or redis:// URL from an export in FILE, or on
standard input. It never changes a store that exists.
If it is interrupted, run it again.

  -q, --quiet      Show no progress`,
    flags: QUIET,
    arity: [1, 2],
    async run([url, file = '-'], flags, signal) {
      if (!STORE_URL.test(url!)) throw new UsageError('the URL comes first, and starts with file: or redis://');
      checkIsFile(file);
      if (file === '-' && process.stdin.isTTY) throw new UsageError('name a FILE, or pipe an export in');
      const progress = new Progress(flags);
      return progress.during(() => importFrom(url!, file, progress, signal), 'Imported');
    },
  },
};
