import { existsSync } from 'node:fs';
import { join as joinPath } from 'node:path';
import { codeOf, messageOf } from '../errors.js';
import type { MeshPeer, Query } from '../mesh/index.js';
import { join } from '../mesh/join.js';
import { folderOf } from '../state/storage/locate.js';
import { columns, type Command, complain, Exit, type Flags, plainText, UsageError, wholeFlag } from './command.js';
import { parseValue, print } from './state.js';

const SWITCH = { type: 'boolean' } as const;
const TEXT = { type: 'string' } as const;
const MEETING = { namespace: { ...TEXT, short: 'n' }, scope: TEXT, port: TEXT } as const;
const MEETING_HELP = `  -n, --namespace NAME  The peers' namespace, if they set one
      --scope NAME      Their cluster.scope, if they set one
      --port PORT       Their cluster.port, if they set one`;
const QUERY_HELP = "QUERY is a query in JSON, or an application's id.";
const MISUSE: unknown[] = ['BAD_ARGUMENT', 'BAD_QUERY', 'BAD_URL', 'BAD_VALUE'];
const PAGE = 1000;

function parseQueryArgument(given: string): Query {
  const text = given.trim();
  if (!/^[[{]/.test(text)) return { application: text };
  try {
    return JSON.parse(text) as Query;
  } catch (error) {
    throw new UsageError(`QUERY is not valid JSON: ${messageOf(error)}`);
  }
}

/** The one of these flags that was given, if any. */
function choice(flags: Flags, names: string[]): string | undefined {
  const given = names.filter(name => flags[name] !== undefined);
  if (given.length > 1) throw new UsageError(`--${given[0]} and --${given[1]} cannot be used together`);
  return given[0];
}

function show<Item>(items: Item[], flags: Flags, head: string[], row: (item: Item) => unknown[]): void {
  if (flags.json) return items.forEach(print);
  const rows = items.map(item => row(item).map(cell => plainText(String(cell))));
  process.stdout.write(`${columns([head, ...rows]).join('\n')}\n`);
}

/** A mistyped folder is not made into a mesh, where a queued message would never be seen. */
async function withMesh(
  url: string,
  flags: Flags,
  signal: AbortSignal,
  use: (peer: MeshPeer) => Promise<number | void>,
): Promise<number> {
  const folder = folderOf(url);
  if (folder && !existsSync(joinPath(folder, 'mesh.mdb')))
    return complain(Exit.notFound, `there is no mesh in ${folder}`);
  const port = wholeFlag(flags, 'port', 1, 65_535);
  const cluster = { ...(port && { port }), ...(flags.scope !== undefined && { scope: flags.scope as string }) };
  let peer: MeshPeer | undefined;
  signal.addEventListener('abort', () => void peer?.close());
  try {
    peer = await join(url, { application: 'baton', namespace: flags.namespace as string | undefined, cluster }, true);
    return signal.aborted ? Exit.failed : ((await use(peer)) ?? Exit.ok);
  } catch (error) {
    if (codeOf(error) === 'NO_ROUTE') return complain(Exit.notFound, messageOf(error));
    throw MISUSE.includes(codeOf(error)) ? new UsageError(messageOf(error)) : error;
  } finally {
    await peer?.close();
  }
}

const peers: Command = {
  usage: 'URL [QUERY]',
  help: `Lists the peers that match, or all of them, restricted ones too. The exit code is 3 if there are none.
${QUERY_HELP}

      --json            Print each as a line of JSON
${MEETING_HELP}`,
  flags: { ...MEETING, json: SWITCH },
  arity: [1, 2],
  run([url, text], flags, signal) {
    const query = text === undefined ? { restricted: true } : parseQueryArgument(text);
    return withMesh(url!, flags, signal, async peer => {
      const found = await peer.findClients(query);
      if (found.length === 0) return complain(Exit.notFound, `no peer in the namespace "${peer.namespace}" matches`);
      return show(found, flags, ['APPLICATION', 'CLIENT', 'PID', 'ADDRESS', 'METADATA'], each => [
        each.application,
        each.restricted ? `${each.clientId} (restricted)` : each.clientId,
        each.pid,
        each.address ?? '-',
        JSON.stringify(each.metadata),
      ]);
    });
  },
};

const send: Command = {
  usage: 'URL QUERY PAYLOAD',
  help: `Sends a message to one peer that matches. The exit code is 3 if there is none.
${QUERY_HELP} PAYLOAD is JSON, or else is taken as a string.

      --broadcast       Send to all that match, and print their number
      --request         Wait for a reply, and print it as JSON
      --timeout MS      How long --request waits (10000)
      --queue NAME      Store it in this queue, and print its id
  -s, --string          Take PAYLOAD as a string, even if it looks like JSON
${MEETING_HELP}`,
  flags: {
    ...MEETING,
    broadcast: SWITCH,
    request: SWITCH,
    timeout: TEXT,
    queue: TEXT,
    string: { ...SWITCH, short: 's' },
  },
  arity: [3, 3],
  run([url, query, payload], flags, signal) {
    const mode = choice(flags, ['broadcast', 'request', 'queue']);
    const timeout = wholeFlag(flags, 'timeout', 1, 2 ** 31 - 1);
    if (timeout !== undefined && mode !== 'request') throw new UsageError('--timeout is only for --request');
    const message = { query: parseQueryArgument(query!), payload: parseValue(payload!, flags) };
    return withMesh(url!, flags, signal, async peer => {
      if (mode === 'broadcast') print(await peer.broadcast(message));
      else if (mode === 'request') print((await peer.request({ ...message, timeout })) ?? null);
      else if (mode === 'queue') print(await peer.queue({ ...message, queue: flags.queue as string }));
      else await peer.send(message);
    });
  },
};

async function printDeadLetters(peer: MeshPeer, queue: string): Promise<void> {
  for (let offset = 0, page; (page = await peer.deadLetters(queue, { offset, limit: PAGE })).length > 0;) {
    page.forEach(print);
    offset += page.length;
  }
}

const queues: Command = {
  usage: 'URL [QUEUE [ID...]]',
  help: `Shows how many messages each queue holds, or one. The exit code is 3 if there is no such queue.

      --json            Print each queue as a line of JSON
      --dead            Print the dead letters of QUEUE as lines of JSON
      --retry           Retry those with these IDs, or all, and print their number
      --discard         Delete those with these IDs, or all, and print their number
      --purge           Delete the waiting messages of QUEUE, and print their number
${MEETING_HELP}`,
  flags: { ...MEETING, json: SWITCH, dead: SWITCH, retry: SWITCH, discard: SWITCH, purge: SWITCH },
  arity: [1, Infinity],
  run([url, name, ...given], flags, signal) {
    const action = choice(flags, ['dead', 'retry', 'discard', 'purge']);
    if (action && name === undefined) throw new UsageError(`--${action} needs a QUEUE`);
    if (given.length > 0 && action !== 'retry' && action !== 'discard') {
      throw new UsageError('IDs are only for --retry and --discard');
    }
    const ids = given.length > 0 ? given.map(id => (/^\d+$/.test(id) ? Number(id) : NaN)) : undefined;
    return withMesh(url!, flags, signal, async peer => {
      const found = (await peer.queueStats()).filter(({ queue }) => queue === (name ?? queue));
      if (found.length === 0) {
        return complain(Exit.notFound, `the namespace "${peer.namespace}" has no queue${name ? ` "${name}"` : 's'}`);
      }
      if (action === 'dead') await printDeadLetters(peer, name!);
      else if (action === 'retry') print(await peer.retryDeadLetters(name!, ids));
      else if (action === 'discard') print(await peer.discardDeadLetters(name!, ids));
      else if (action === 'purge') print(await peer.queuePurge(name!));
      else {
        const head = Object.keys(found[0]!).map(field => field.toUpperCase());
        show(found, flags, head, Object.values);
      }
      return Exit.ok;
    });
  },
};

export const commands: Record<string, Command> = { peers, send, queues };
