import { createHash, randomBytes, timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { type AddressInfo, isIPv6 } from 'node:net';
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { messageOf } from '../errors.js';
import { attachGateway, type Authorize, type GatewayOptions } from '../gateway/index.js';
import { openStore, type Store, type StoreOptions } from '../state/index.js';
import { checkKey } from '../state/tree/keys.js';
import { type Command, complain, Exit, type Flags, plainText, UsageError, wholeFlag } from './command.js';

type Config = StoreOptions & Partial<Omit<GatewayOptions, 'store'>>;

function say(line: string): void {
  process.stdout.write(`${plainText(line)}\n`);
}

async function loadConfig(file: string): Promise<Config> {
  try {
    const loaded = (await import(pathToFileURL(resolve(file)).href)) as Config & { default?: Config };
    return loaded.default ?? loaded;
  } catch (cause) {
    throw new Error(`cannot load ${file}: ${messageOf(cause)}`, { cause });
  }
}

/** `/` is the whole tree: an empty argument is more likely an unset variable. */
function rootsOf(flags: Flags, name: string): string[] {
  return ((flags[name] ?? []) as string[]).map(key => {
    if (key === '/') return '';
    try {
      checkKey(key);
    } catch (error) {
      throw new UsageError(`--${name}: ${messageOf(error)}`);
    }
    return key;
  });
}

function byToken(token: string, tree: { read: string[]; write: string[] }): Authorize {
  const digest = (text: string): Buffer => createHash('sha256').update(text).digest();
  return async ({ readToken }) => timingSafeEqual(digest(await readToken()), digest(token)) && { tree };
}

/** Resolves to the gateway's address, and what closes it. */
async function listen(
  options: GatewayOptions,
  port: number,
  host: string,
): Promise<{ address: string; close(): Promise<void> }> {
  const server = createServer((_request, response) => response.writeHead(426, { upgrade: 'websocket' }).end());
  const gateway = attachGateway(server, options);
  gateway.on('error', error => complain(Exit.failed, `a client was failed: ${messageOf(error)}`));
  await once(server.listen(port, host), 'listening');
  return {
    address: `ws://${isIPv6(host) ? `[${host}]` : host}:${(server.address() as AddressInfo).port}${options.path ?? '/'}`,
    async close() {
      server.close();
      await gateway.close();
      server.closeAllConnections();
    },
  };
}

/** `ended` resolves at the signal, or when that peer has come and gone. */
async function watchForEnd(store: Store, peer: unknown, signal: AbortSignal): Promise<{ ended: Promise<void> }> {
  let end!: () => void;
  const ended = new Promise<void>(resolve => (end = resolve));
  if (signal.aborted) end();
  signal.addEventListener('abort', end);
  if (peer !== undefined) await store.watchPeers((event, { name }) => event === 'leave' && name === peer && end());
  return { ended };
}

async function run([url]: string[], flags: Flags, signal: AbortSignal): Promise<number> {
  const port = wholeFlag(flags, 'port', 0, 65_535);
  const tree = { read: rootsOf(flags, 'read'), write: rootsOf(flags, 'write') };
  const hasKeys = tree.read.length + tree.write.length > 0;
  const empty = ['host', 'until', 'config'].find(name => flags[name] === '');
  if (empty) throw new UsageError(`--${empty} is empty`);
  const config = flags.config === undefined ? {} : await loadConfig(flags.config as string);
  const { authorize, origins = [], path, limits, ...storeOptions } = config;
  const needless = ['read', 'write', 'host', 'origin'].find(name => flags[name] !== undefined);
  if (port === undefined && (needless ?? authorize)) {
    throw new UsageError(`${needless ? `--${needless}` : 'authorize'} is for the gateway, which needs --port`);
  }
  if (port !== undefined && hasKeys === Boolean(authorize)) {
    throw new UsageError('say who may connect in one way: with --read and --write, or with authorize in --config');
  }
  const givenToken = process.env.CLUSTER_BATON_TOKEN?.trim();
  const token = givenToken || randomBytes(24).toString('base64url');

  const store = await openStore(url!, { ...storeOptions, name: (flags.name as string | undefined) ?? config.name });
  store.on('error', error => complain(Exit.failed, messageOf(error)));
  // A store in memory has no socket to keep the process alive.
  const keepAlive = setInterval(() => {}, 2 ** 30);
  try {
    const { ended } = await watchForEnd(store, flags.until, signal);
    const options = {
      store,
      authorize: authorize ?? byToken(token, tree),
      origins: [origins, (flags.origin ?? []) as string[]].flat(),
      path,
      limits,
    };
    const gateway = port === undefined ? undefined : await listen(options, port, String(flags.host ?? '127.0.0.1'));
    if (hasKeys && !givenToken) say(`token ${token}`);
    say(gateway ? `listening on ${gateway.address}` : `serving as ${store.name}`);
    await ended;
    await gateway?.close();
    return Exit.ok;
  } finally {
    clearInterval(keepAlive);
    await store.close();
  }
}

const serve: Command = {
  usage: 'URL [OPTIONS]',
  help: `Keeps a store open until it is interrupted. With --port it also runs a gateway,
for which it needs --read or --write, or a --config with authorize.

Options:
      --until NAME     Exit when the peer with this name has come and gone
      --name NAME      This peer's name
  -p, --port PORT      The gateway's port; 0 picks a free one
      --host ADDRESS   The address to listen on (default 127.0.0.1)
      --read KEY       Clients may read this subtree; / is the whole tree
      --write KEY      Clients may read and write this subtree
      --origin ORIGIN  Pages of this site may connect
  -c, --config FILE    A module with options of openStore and attachGateway

--read, --write and --origin may be repeated. With the first two, clients give
the token in CLUSTER_BATON_TOKEN or, if that is not set, the one that is printed.`,
  flags: {
    until: { type: 'string' },
    name: { type: 'string' },
    port: { type: 'string', short: 'p' },
    host: { type: 'string' },
    read: { type: 'string', multiple: true },
    write: { type: 'string', multiple: true },
    origin: { type: 'string', multiple: true },
    config: { type: 'string', short: 'c' },
  },
  arity: [1, 1],
  run,
};

export const commands: Record<string, Command> = { serve };
