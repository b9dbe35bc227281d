import { spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { constants } from 'node:os';
import type { Readable, Writable } from 'node:stream';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { ClusterError, codeOf, messageOf } from '../errors.js';
import type { Operation, Store } from '../state/index.js';
import { MAX_CHANGE_SIZE } from '../state/json.js';
import { VERBS } from '../state/tree/operations.js';
import { type Command, complain, Exit } from './command.js';
import { lineBatches } from './lines.js';
import { findRounded, listenFromStart, withStore } from './state.js';

const MAX_UNREAD = 64 * 2 ** 20;
const MAX_UNANSWERED = 1024;
const DRY_TIME = 20;

const REQUESTS = [...VERBS, 'batch', 'get', 'entries', 'listen', 'unlisten', 'link', 'unlink', 'transient'];

/** Gives the request with its verb in the right letter case. */
function checkRequest(request: unknown): unknown[] {
  const [given, ...args] = Array.isArray(request) ? (request as unknown[]) : [];
  const verb = typeof given === 'string' && REQUESTS.find(name => name.toLowerCase() === given.toLowerCase());
  if (verb) return [verb, ...args];
  throw new ClusterError('BAD_ARGUMENT', `a request is a list that starts with one of ${REQUESTS.join(', ')}`);
}

function parseRequest(line: string): unknown[] {
  const request = checkRequest(JSON.parse(line));
  const rounded = findRounded(line);
  if (rounded) throw new ClusterError('BAD_VALUE', `${rounded} has too many digits for a number; put it in quotes`);
  return request;
}

async function* linesOf(input: Readable): AsyncGenerator<string> {
  const tooLong = (): Error => new ClusterError('TOO_LARGE', `a line is over ${MAX_CHANGE_SIZE} characters`);
  for await (const lines of lineBatches(input, '\n', MAX_CHANGE_SIZE, tooLong)) yield* lines;
}

/** Ends `input` once it has nothing more to give: what an exited program wrote is all in the kernel by now. */
async function stopWhenDry(input: Socket): Promise<void> {
  for (
    let read = -1;
    !input.destroyed && (input.bytesRead > read || input.readableLength > 0);
    await sleep(DRY_TIME).then(() => nextTurn())
  ) {
    read = input.readableLength > 0 ? -1 : input.bytesRead;
  }
  if (input.readable) input.push(null);
}

/** Answers a program's lines, in order. */
class Conversation {
  readonly #store: Store;
  readonly #output: Writable;
  readonly #views = new Map<string, Promise<{ close(): void }>>();

  constructor(store: Store, output: Writable) {
    this.#store = store;
    // A program is free to close its end, or never to read it.
    this.#output = output.on('error', () => {});
  }

  async serve(input: Readable): Promise<void> {
    let answered = Promise.resolve();
    let [count, size] = [0, 0];
    try {
      for await (const line of linesOf(input)) {
        if (line.trim() === '') continue;
        const answer = this.#answer(line.trim());
        answered = answered.then(async () => this.#say(await answer));
        if (++count < MAX_UNANSWERED && (size += line.length) < MAX_CHANGE_SIZE) continue;
        await answered;
        [count, size] = [0, 0];
      }
    } finally {
      await answered;
      this.#output.end();
    }
  }

  #say(message: object): void {
    if (!this.#output.writable) return;
    if (this.#output.writableLength <= MAX_UNREAD) return void this.#output.write(`${JSON.stringify(message)}\n`);
    complain(Exit.failed, `descriptor 3 has been closed, since ${MAX_UNREAD} bytes of it were unread`);
    this.#output.destroy();
  }

  async #answer(line: string): Promise<object> {
    try {
      return { ok: true, value: await this.#run(parseRequest(line)) };
    } catch (error) {
      const [code, message] = [codeOf(error) ?? 'BAD_ARGUMENT', messageOf(error)];
      if (code !== 'CHECK_FAILED') complain(Exit.failed, `${line.slice(0, 60)}: ${message}`);
      return { ok: false, code, message };
    }
  }

  async #run(request: unknown[]): Promise<unknown> {
    const { tree } = this.#store;
    const [verb, key, value] = request as [string, string, unknown];
    switch (verb) {
      case 'get':
      case 'entries':
      case 'link':
      case 'unlink':
        return tree[verb](key);
      case 'transient':
        return tree.set(key, value, { transient: true });
      case 'listen':
        return this.#listen(key);
      case 'unlisten': {
        const view = this.#views.get(key);
        this.#views.delete(key);
        return (await view)?.close();
      }
      case 'batch':
        if (!Array.isArray(key) || request.length > 2 || !key.every(Array.isArray)) {
          throw new ClusterError('BAD_ARGUMENT', 'batch takes one list of operations, as in ["batch",[["set","k",1]]]');
        }
        return tree.batch(key.map(checkRequest) as unknown as Operation[]);
      default:
        return tree.batch([request as unknown as Operation]);
    }
  }

  async #listen(key: string): Promise<void> {
    const view = this.#views.get(key) ?? listenFromStart(this.#store, key, change => this.#say(change));
    this.#views.set(key, view);
    await view.catch((error: unknown) => {
      this.#views.delete(key);
      throw error;
    });
  }
}

export const commands: Record<string, Command> = {
  run: {
    usage: 'URL [--] PROGRAM [ARGUMENT...]',
    help: `Runs a program as a peer of a store, and exits as it does. Put -- before a program that has options.

The program writes lines of JSON to descriptor 4: an operation such as ["set","job/state","done"], or
["batch",[OPERATION...]], ["get",KEY], ["entries",KEY], ["listen",KEY], ["unlisten",KEY], ["link",KEY], ["unlink",KEY]
or ["transient",KEY,VALUE]. On descriptor 3 it reads one answer for each, in order, {"ok":true,"value":...} or
{"ok":false,"code":...,"message":...}, and the changes that it listens for. BATON_PEER holds its name.

  -n, --name NAME  The peer's name`,
    flags: { name: { type: 'string', short: 'n' } },
    arity: [2, Infinity],
    run: ([url, program, ...args], flags, signal) =>
      withStore(
        url!,
        async store => {
          if (signal.aborted) return Exit.failed;
          const env = { ...process.env, BATON_PEER: store.name };
          const child = spawn(program!, args, { stdio: ['inherit', 'inherit', 'inherit', 'pipe', 'pipe'], env });
          await once(child, 'spawn');
          signal.addEventListener('abort', () => child.kill());
          const [output, input] = [child.stdio[3] as Writable, child.stdio[4] as Socket];
          const exit = once(child, 'exit') as Promise<[code: number | null, signal: NodeJS.Signals]>;
          // A process that the program left behind may hold descriptor 4 open for ever.
          void exit.then(() => stopWhenDry(input));
          const served = new Conversation(store, output)
            .serve(input)
            .catch((error: unknown) => complain(Exit.failed, messageOf(error)));
          const [[code, killer], failure] = await Promise.all([exit, served]);
          output.destroy();
          return (code ?? 128 + constants.signals[killer]) || failure;
        },
        flags.name as string | undefined,
      ),
  },
};
