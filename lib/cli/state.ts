import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { openStore, type Store, type TreeChange } from '../state/index.js';
import { folderOf } from '../state/storage/locate.js';
import { type Command, complain, Exit, type Flags, plainText, UsageError } from './command.js';

const STRING = { string: { type: 'boolean', short: 's' } } as const;
const VALUES = `A value is JSON, or else is taken as a string.

  -s, --string     Take values as strings, even if they look like JSON`;

/** A number in valid JSON text that is written as a whole one, such as an id, and that parsing would round. */
export function findRounded(json: string): string | undefined {
  if (!/\d{16}/.test(json)) return undefined;
  const outsideStrings = json.replace(/\\./g, '').replace(/"[^"]*"/g, '');
  return outsideStrings.match(/[\d.e+-]{16,}/gi)?.find(text => /^-?\d+$/.test(text) && !Number.isSafeInteger(+text));
}

export function parseValue(text: string, flags: Flags): unknown {
  if (flags.string) return text;
  let value: unknown;
  try {
    value = JSON.parse(text.trim());
  } catch {
    if (/^\s*[[{"]/.test(text))
      throw new UsageError(`${text.slice(0, 60)} is not valid JSON; --string stores it as text`);
    return text;
  }
  const rounded = findRounded(text);
  if (rounded === undefined) return value;
  throw new UsageError(`${rounded} has too many digits for a number; --string stores it as text`);
}

function parseWhole(name: string, text: string): number {
  if (/^-?\d+$/.test(text)) return Number(text);
  throw new UsageError(`${name} must be a whole number, not "${text}"`);
}

export function print(value: unknown): boolean {
  return process.stdout.write(`${plainText(JSON.stringify(value))}\n`);
}

export async function withStore(
  url: string,
  use: (store: Store) => Promise<number | void>,
  name?: string,
): Promise<number> {
  const store = await openStore(url, { name });
  try {
    return (await use(store)) ?? Exit.ok;
  } finally {
    await store.close();
  }
}

/** A mistyped folder is not made into a store by a command that only reads or removes. */
async function withExistingStore(url: string, use: (store: Store) => Promise<number | void>): Promise<number> {
  const folder = folderOf(url);
  if (folder !== undefined && !existsSync(join(folder, 'state.mdb'))) {
    return complain(Exit.notFound, `there is no store in ${folder}`);
  }
  return withStore(url, use);
}

/** Tells the follower what a view holds as a series of sets, then its changes. */
export async function listenFromStart(
  store: Store,
  key: string,
  tell: (change: TreeChange) => void,
): Promise<{ close(): void }> {
  let hasStarted = false;
  const view = await store.tree.listen(key, change => hasStarted && tell(change));
  for (const [found, value] of view.entries()) tell({ type: 'set', key: found, value });
  hasStarted = true;
  return view;
}

export const commands: Record<string, Command> = {
  get: {
    usage: 'URL KEY',
    help: `Prints a key's value as JSON. The exit code is 3 if it has none.

  -t, --tree       Print the key and all below it, as lines of {"key", "value"}
  -r, --raw        Print a string without quotes or escapes`,
    flags: { tree: { type: 'boolean', short: 't' }, raw: { type: 'boolean', short: 'r' } },
    arity: [2, 2],
    run: ([url, key], flags) =>
      withExistingStore(url!, async ({ tree }) => {
        const found = flags.tree
          ? (await tree.entries(key)).map(([below, value]) => ({ key: below, value }))
          : [await tree.get(key!)];
        if (found[0] === undefined) return complain(Exit.notFound, `there is nothing at "${key}"`);
        for (const value of found) {
          if (flags.raw && typeof value === 'string') process.stdout.write(`${value}\n`);
          else print(value);
        }
        return Exit.ok;
      }),
  },
  set: {
    usage: 'URL KEY VALUE',
    help: `Sets a key, and exits once that is stored. ${VALUES}
      --transient  Pass the value to the key's listeners without storing it`,
    flags: { ...STRING, transient: { type: 'boolean' } },
    arity: [3, 3],
    async run([url, key, text], flags) {
      const value = parseValue(text!, flags);
      return withStore(url!, ({ tree }) => tree.set(key!, value, { transient: flags.transient === true }));
    },
  },
  put: {
    usage: 'URL KEY PROPERTY VALUE',
    help: `Sets one property of the object at a key; null deletes the property. ${VALUES}`,
    flags: STRING,
    arity: [4, 4],
    async run([url, key, property, text], flags) {
      const value = parseValue(text!, flags);
      return withStore(url!, ({ tree }) => tree.put(key!, property!, value));
    },
  },
  splice: {
    usage: 'URL KEY INDEX COUNT [ITEM...]',
    help: `Replaces COUNT items of the list at a key. An INDEX of -1 appends, and -2 is the last item. ${VALUES}`,
    flags: STRING,
    arity: [4, Infinity],
    async run([url, key, first, second, ...texts], flags) {
      const [index, count] = [parseWhole('INDEX', first!), parseWhole('COUNT', second!)];
      const items = texts.map(text => parseValue(text, flags));
      return withStore(url!, ({ tree }) => tree.splice(key!, index, count, ...items));
    },
  },
  remove: {
    usage: 'URL KEY [VALUE]',
    help: `Removes a key or, given VALUE, the first equal item from the list at that key. ${VALUES}
  -a, --all        Remove every item that equals VALUE
  -t, --tree       Remove the keys below KEY too`,
    flags: { ...STRING, all: { type: 'boolean', short: 'a' }, tree: { type: 'boolean', short: 't' } },
    arity: [2, 3],
    async run([url, key, text], flags) {
      if (text === undefined ? flags.all : flags.tree)
        throw new UsageError('--all needs a VALUE, and --tree takes none');
      const value = text === undefined ? undefined : parseValue(text, flags);
      return withExistingStore(url!, ({ tree }) => {
        if (text === undefined) return tree[flags.tree ? 'removeTree' : 'remove'](key!);
        return tree[flags.all ? 'removeAll' : 'removeFirst'](key!, value);
      });
    },
  },
  listen: {
    usage: 'URL [KEY]',
    help: 'Prints what is at and below a key as a series of sets, then each change, as lines of JSON, until it is stopped.',
    arity: [1, 2],
    run: ([url, key = ''], _flags, signal) =>
      withStore(url!, async store => {
        await listenFromStart(store, key, print);
        if (!signal.aborted) await once(signal, 'abort');
      }),
  },
  dump: {
    usage: 'URL',
    help: 'Prints every key as a line of {"key", "value"}, then every document as a line of {"kind", "id", "state"}.',
    arity: [1, 1],
    run: ([url], _flags, signal) =>
      withExistingStore(url!, async store => {
        for await (const item of store.dump()) {
          if (signal.aborted) break;
          if (!print(item)) await once(process.stdout, 'drain', { signal }).catch(() => {});
        }
      }),
  },
};
