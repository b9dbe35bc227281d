#!/usr/bin/env node
import { parseArgs } from 'node:util';
import { codeOf, messageOf } from '../errors.js';
import { columns, type Command, Exit, type Flags, plainText, UsageError } from './command.js';

/** Each verb's module, which is loaded only when the verb is used, and its line in `baton --help`. */
const VERBS: readonly (readonly [verb: string, module: string, summary: string])[] = [
  ['status', './status.js', "Show this user's running groups: leaders, followers and load"],
  ['resign', './resign.js', "Make a channel's leader hand over to one of its followers"],
  ['pub', './bus.js', 'Publish on a bus'],
  ['sub', './bus.js', 'Print the messages of a bus'],
  ['get', './state.js', "Print a key of a store's tree, or a subtree"],
  ['set', './state.js', 'Set a key'],
  ['put', './state.js', 'Set one property of the object at a key'],
  ['splice', './state.js', 'Add or remove items of the list at a key'],
  ['remove', './state.js', 'Remove a key, a subtree or items of a list'],
  ['listen', './state.js', 'Print a subtree, then its changes'],
  ['dump', './state.js', "Print all of a store's keys and documents"],
  ['export', './transfer.js', 'Write a store to a file, as a backup or to move it'],
  ['import', './transfer.js', 'Make a new store from an export'],
  ['run', './state_run.js', 'Run a program in any language as a peer of a store'],
  ['peers', './mesh.js', "List a mesh's peers, or those that match a query"],
  ['send', './mesh.js', 'Send a message, a request or a job to the peers that match a query'],
  ['queues', './mesh.js', "Show a mesh's queues, and read or retry their dead letters"],
  ['serve', './serve.js', 'Keep a store and its WebSocket gateway up without an app'],
];

function overview(): string {
  return `Usage: baton COMMAND [ARGUMENTS]

Commands:
${columns(VERBS.map(([verb, , summary]) => ['', verb, summary])).join('\n')}

Options:
  -h, --help     Show this page, or after a command, that command's
  -v, --version  Show the version

Exit codes: 0 done, 1 failed, 2 bad usage, 3 nothing found`;
}

function load(verb: string): Command {
  const row = VERBS.find(([name]) => name === verb);
  if (!row) throw new UsageError(`unknown ${verb.startsWith('-') ? 'option' : 'command'} "${verb}"`);
  return (require(row[1]) as { commands: Record<string, Command> }).commands[verb]!;
}

function show(text: string): number {
  process.stdout.write(`${text.trimEnd()}\n`);
  return Exit.ok;
}

/** A signal is handled once, so a second Ctrl-C ends a command that is slow to stop. */
function stopSignal(): AbortSignal {
  const stopper = new AbortController();
  for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => stopper.abort());
  process.stdout.on('error', () => stopper.abort());
  return stopper.signal;
}

/** `parseArgs` would take a negative number for an option. No real argument can hold the NUL that hides one from it. */
function parse(args: string[], options: Command['flags']): { flags: Flags; positionals: string[] } {
  const hidden = args.map(arg => (/^-\.?\d/.test(arg) ? `\0${arg}` : arg));
  const { values, positionals } = parseArgs({ args: hidden, options, allowPositionals: true });
  const reveal = (value: unknown): unknown =>
    Array.isArray(value) ? value.map(reveal) : typeof value === 'string' ? value.replace('\0', '') : value;
  const flags = Object.fromEntries(Object.entries(values).map(([name, value]) => [name, reveal(value)]));
  return { flags: flags as Flags, positionals: reveal(positionals) as string[] };
}

function run(verb: string, command: Command, args: string[]): number | Promise<number> {
  const { flags, positionals } = parse(args, { ...command.flags, help: { type: 'boolean', short: 'h' } });
  const usage = `baton ${verb} ${command.usage}`.trimEnd();
  if (flags.help) return show(`Usage: ${usage}\n\n${command.help}`);
  const [least, most] = command.arity;
  if (positionals.length < least) throw new UsageError(`too few arguments for ${usage}`);
  if (positionals.length > most) throw new UsageError(`too many arguments for ${usage}`);
  return command.run(positionals, flags, stopSignal());
}

async function main([first, ...args]: string[]): Promise<number> {
  let manual = 'baton --help';
  try {
    if (first === undefined) {
      process.stderr.write(`${overview()}\n`);
      return Exit.usage;
    }
    const verb = first.toLowerCase();
    if (['--version', '-v'].includes(verb)) return show((require('../../package.json') as { version: string }).version);
    if (['--help', '-h', 'help'].includes(verb)) return args[0] ? await main([args[0], '--help']) : show(overview());
    const command = load(verb);
    manual = `baton ${verb} --help`;
    return await run(verb, command, args);
  } catch (error) {
    const isMisuse = error instanceof UsageError || String(codeOf(error)).startsWith('ERR_PARSE_ARGS_');
    const message = plainText(messageOf(error).replaceAll('\n', ' '));
    process.stderr.write(`baton: ${message}\n${isMisuse ? `Try "${manual}".\n` : ''}`);
    return isMisuse ? Exit.usage : Exit.failed;
  }
}

// A reader that leaves early, as `head` does, is no failure. A full disk is.
process.stdout.on('error', error => {
  if (codeOf(error) === 'EPIPE') return;
  process.stderr.write(`baton: cannot write the output: ${messageOf(error)}\n`);
  process.exitCode = Exit.failed;
});
void main(process.argv.slice(2)).then(code => (process.exitCode ??= code));
