import { once } from 'node:events';
import { addAbortSignal } from 'node:stream';
import { PubSub } from '../bus/index.js';
import { decode, MAX_BYTES } from '../bus/payload.js';
import { codeOf, messageOf } from '../errors.js';
import { complain, Exit, plainText, UsageError, wholeFlag } from './command.js';
import { lineBatches } from './lines.js';
import type { Command, Flags } from './command.js';

const SHARING = { scope: { type: 'string' }, port: { type: 'string' } } as const;
const SHARING_HELP = `  --scope NAME   the scope of the processes to join
  --port PORT    their port, if they set one

A URL of the form $NAME, in single quotes, is read from that environment variable, which keeps a password out of ps.`;

/** Runs `work` on an open bus, which `signal` closes early. */
async function withBus(
  given: string,
  flags: Flags,
  signal: AbortSignal,
  work: (bus: PubSub) => Promise<void>,
): Promise<void> {
  const url = /^\$\w+$/.test(given) ? process.env[given.slice(1)] : given;
  if (url === undefined) throw new UsageError(`the environment variable ${given.slice(1)} is not set`);
  let bus: PubSub | undefined;
  signal.addEventListener('abort', () => void bus?.close());
  try {
    bus = new PubSub(url, { scope: flags.scope as string | undefined, port: wholeFlag(flags, 'port', 1, 65535) });
    await bus.open();
    await work(bus);
  } catch (error) {
    if (codeOf(error) === 'BAD_URL' || codeOf(error) === 'BAD_TOPIC') throw new UsageError(messageOf(error));
    throw error;
  } finally {
    await bus?.close();
  }
}

/** The strings and numbers of a JSON text. */
const LITERALS = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.e+-]*/gi;

/** JSON if it is JSON. Parsing would silently round a long whole number, such as a 64-bit id. */
function valueOf(text: string): unknown {
  const value = decode(text);
  if (typeof value === 'string' || !/\d{16}/.test(text)) return value;
  for (const [literal] of text.matchAll(LITERALS)) {
    if (/^-?\d{16,}$/.test(literal) && String(Number(literal)) !== literal) {
      throw new UsageError(`the number ${literal.slice(0, 80)} would be rounded; quote it, or use --string`);
    }
  }
  return value;
}

const pub: Command = {
  usage: 'URL TOPIC [VALUE]',
  help: `Publishes VALUE: as JSON if it is JSON, otherwise as a string. Without VALUE, publishes each line of standard input.

  --string       never read a value as JSON
${SHARING_HELP}`,
  flags: { ...SHARING, string: { type: 'boolean' } },
  arity: [2, 3],
  async run([url, topic, value], flags, signal) {
    await withBus(url!, flags, signal, async bus => {
      const publish = (text: string): Promise<void> => bus.publish(topic!, flags.string ? text : valueOf(text));
      if (value !== undefined) return publish(value);
      try {
        for await (const lines of linesOf(signal)) {
          const sent: Promise<void>[] = [];
          try {
            for (const line of lines) sent.push(publish(line));
          } finally {
            await Promise.all(sent);
          }
        }
      } catch (error) {
        if (codeOf(error) !== 'ABORT_ERR') throw error;
      }
    });
    return Exit.ok;
  },
};

/** The lines of standard input that are not blank, as many at a time as have come. */
async function* linesOf(signal: AbortSignal): AsyncGenerator<string[]> {
  const tooLong = (): Error => new UsageError(`a line is longer than ${MAX_BYTES} bytes`);
  for await (const lines of lineBatches(addAbortSignal(signal, process.stdin), /[\r\n]/, MAX_BYTES, tooLong)) {
    yield lines.map(line => line.replace(/^\uFEFF/, '')).filter(line => line.trim());
  }
}

const sub: Command = {
  usage: 'URL PATTERN',
  help: `Prints each message that matches PATTERN as a line: its topic, a tab, and its value as JSON.
Says on standard error when it is listening, and when messages may have been missed.

  --count N      exit after N messages
  --json         print each as {"topic":...,"value":...}
${SHARING_HELP}`,
  flags: { ...SHARING, count: { type: 'string' }, json: { type: 'boolean' } },
  arity: [2, 2],
  async run([url, pattern], flags, signal) {
    let left = wholeFlag(flags, 'count', 1, Number.MAX_SAFE_INTEGER) ?? Infinity;
    const note = (text: string): unknown => complain(Exit.ok, text);
    await withBus(url!, flags, signal, async bus => {
      // A subscription that the broker ends fails the loop too, which reports it.
      bus.on('error', error => codeOf(error) === 'BROKER_REFUSED' || note(messageOf(error)));
      bus.on('disconnect', error => note(error.message));
      bus.on('gap', ({ reason }) => note(`gap (${reason}): messages may have been missed`));
      const subscription = await bus.subscribe(pattern!);
      note(`listening to ${pattern}`);
      for await (const { topic, value } of subscription) {
        const line = flags.json
          ? plainText(JSON.stringify({ topic, value }))
          : `${plainText(topic)}\t${plainText(JSON.stringify(value))}`;
        if (!process.stdout.write(`${line}\n`)) await once(process.stdout, 'drain', { signal });
        if (--left === 0 || signal.aborted) break;
      }
    }).catch((error: unknown) => {
      if (!signal.aborted) throw error;
    });
    return Exit.ok;
  },
};

export const commands: Record<string, Command> = { pub, sub };
