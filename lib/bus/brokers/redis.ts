import { tlsOptions } from '../../redis_url.js';
import type { BrokerAddress } from '../address.js';
import { hasWildcard } from '../topic.js';
import type { Connection, Messages, Refusal, RefusedPatterns, Sink } from './connection.js';
import { Filters } from './filters.js';
import { Wire } from './wire.js';
import type { Reader } from './wire.js';

type Reply = string | Error | Reply[];

/** Commands written together, which await their replies. */
interface Request {
  count: number;
  answered: number;
  /** The server's reasons for those that it refused, by their place. */
  errors: Map<number, string>;
  done(errors: Map<number, string>): void;
}

const bulk = (text: string): string => `$${Buffer.byteLength(text)}\r\n${text}\r\n`;

/** The RESP3 value that starts with `line`, or undefined if it is incomplete. */
function readReply(reader: Reader, line = reader.line()): Reply | undefined {
  if (line === undefined) return undefined;
  const type = line[0]!;
  if (type === '$') return reader.text(Number(line.slice(1)), 2);
  if (type === ':' || type === '+' || type === '_') return line;
  if (type === '-') return new Error(line.slice(1));
  if (type !== '>' && type !== '*' && type !== '%') throw new Error('the server does not speak the Redis protocol');
  const items: Reply[] = [];
  for (let left = Number(line.slice(1)) * (type === '%' ? 2 : 1); left > 0; left--) {
    const item = readReply(reader);
    if (item === undefined) return undefined;
    items.push(item);
  }
  return items;
}

/** A glob that matches at least what the pattern does. `#` takes two stars so that no two patterns share a glob. */
function globOf(pattern: string): string {
  return pattern
    .replace(/[*?[\]\\]/g, '\\$&')
    .replaceAll('+', '*')
    .replace(/\/?#$/, '**');
}

/** Speaks RESP3, in which one connection can both subscribe and publish. */
export class RedisConnection implements Connection {
  readonly #address: BrokerAddress;
  readonly #sink: Sink;
  readonly #prefix: string;
  readonly #wire: Wire;
  readonly #requests: Request[] = [];
  readonly #filters = new Filters<string>({
    labelOf: pattern => this.#prefix + (hasWildcard(pattern) ? globOf(pattern) : pattern),
    subscribe: ({ pattern, label }) => this.#command([hasWildcard(pattern) ? 'PSUBSCRIBE' : 'SUBSCRIBE', label]),
    unsubscribe: ({ pattern, label }, onAnswer) =>
      this.#command([hasWildcard(pattern) ? 'PUNSUBSCRIBE' : 'UNSUBSCRIBE', label], onAnswer),
  });

  constructor(address: BrokerAddress, sink: Sink) {
    this.#address = address;
    this.#sink = sink;
    this.#prefix = address.path && `${address.path}:`;
    this.#wire = new Wire(address, { read: reader => this.#read(reader), lost: cause => sink.lost(cause) });
  }

  async open(): Promise<void> {
    const { username, password, anyUser } = this.#address;
    const tls = tlsOptions(this.#address);
    if (tls) await this.#wire.startTls(tls);
    const hello = (user = 'default'): Promise<string | undefined> =>
      this.#command(['HELLO', '3', ...((username ?? password) ? ['AUTH', user, password ?? ''] : [])]);
    let refusal = await hello(username);
    if (anyUser && username && refusal?.startsWith('WRONGPASS')) refusal = await hello();
    if (refusal !== undefined) throw new Error(refusal);
  }

  async publish(messages: Messages): Promise<Refusal[]> {
    const heads = new Map<string, string>();
    let commands = '';
    for (let index = 0; index < messages.length; index += 2) {
      const topic = messages[index]!;
      let head = heads.get(topic);
      if (!head) heads.set(topic, (head = `*3\r\n$7\r\nPUBLISH\r\n${bulk(this.#prefix + topic)}`));
      commands += head + bulk(messages[index + 1]!);
    }
    const errors = await new Promise<Request['errors']>(done => this.#send(commands, messages.length / 2, done));
    return [...errors].map(([place, reason]) => ({ index: 2 * place, code: 'BROKER_REFUSED', reason }));
  }

  update(added: string[], removed: string[]): Promise<RefusedPatterns> {
    return this.#filters.update(added, removed);
  }

  /** A refusal is an answer too. */
  sync(): Promise<unknown> {
    return this.#command(['PING']);
  }

  close(): void {
    this.#wire.close();
  }

  #send(commands: string, count: number, done: Request['done']): void {
    this.#requests.push({ count, answered: 0, errors: new Map(), done });
    this.#wire.write(commands);
  }

  /** Resolves to the server's reason if it refuses. */
  #command(words: string[], onAnswer?: () => void): Promise<string | undefined> {
    return new Promise(resolve => {
      this.#send(`*${words.length}\r\n${words.map(bulk).join('')}`, 1, errors => {
        onAnswer?.();
        resolve(errors.get(0));
      });
    });
  }

  #read(reader: Reader): boolean {
    const line = reader.line();
    const reply = line === undefined ? undefined : readReply(reader, line);
    if (reply === undefined) return false;
    const push = line![0] === '>' ? (reply as string[]) : undefined;
    if (push?.[0] === 'pmessage') this.#receive(push[1], push[2]!, push[3]!);
    else if (push?.[0] === 'message') this.#receive(undefined, push[1]!, push[2]!);
    // A subscription command is answered by a push.
    else if (!push || push[0]!.endsWith('subscribe')) this.#answer(reply);
    return true;
  }

  #receive(glob: string | undefined, channel: string, text: string): void {
    const topic = channel.slice(this.#prefix.length);
    const owner = this.#filters.owner(topic);
    if (!owner) return;
    const isOwners = owner.pattern === topic && !hasWildcard(topic) ? glob === undefined : glob === owner.label;
    if (isOwners) this.#sink.message(topic, text);
  }

  #answer(reply: Reply): void {
    const request = this.#requests[0];
    if (!request) throw reply instanceof Error ? reply : new Error('the server answered what was not asked');
    if (reply instanceof Error) request.errors.set(request.answered, reply.message);
    if (++request.answered === request.count) this.#requests.shift()!.done(request.errors);
  }
}
