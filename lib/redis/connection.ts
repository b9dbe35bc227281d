import type * as Redis from '@redis/client';
import { ClusterError, codeOf } from '../errors.js';
import { requirePeer } from '../optional.js';
import { hostAndPort, type RedisEndpoint, redisOptions, withoutSecrets } from '../redis_url.js';
import { periodFor, Ticker } from '../time.js';
import type { Script } from './script.js';

export type Argument = string | Buffer;
export type Node = Pick<RedisEndpoint, 'host' | 'port'>;

/** Replies from a server that cannot serve now, although it or another soon may. */
const NOT_NOW =
  /^(ASK|BUSY|CLUSTERDOWN|LOADING|MASTERDOWN|MISCONF|MOVED|NOREPLICAS|READONLY|TRYAGAIN|UNBLOCKED|ERR max number) /;
/** The slowest upload that is not taken for a dead link. */
const BYTES_PER_MS = 250;

export function loadDriver(): typeof Redis {
  return requirePeer<typeof Redis>('@redis/client', 'a redis:// URL');
}

export function unreachable(node: Node, cause: Error): ClusterError {
  return new ClusterError('REDIS_UNREACHABLE', `cannot reach Redis at ${hostAndPort(node)}: ${cause.message}`, {
    cause,
  });
}

/**
 * One socket, which is never reopened. A command rejects with REDIS_REFUSED if the server would not run it, and with
 * REDIS_UNREACHABLE if it may or may not have run; that also aborts `life`, which closes every socket that shares it.
 */
export class Connection {
  /** Where a cluster said that the keys are. */
  movedTo: Node | undefined;
  readonly #driver = loadDriver();
  readonly #endpoint: RedisEndpoint;
  readonly #life: AbortController;
  readonly #patience: number;
  readonly #watchdog = new Ticker(elapsed => this.#watch(elapsed));
  #client!: Redis.RedisClientType<{}, {}, {}, 3>;
  #unanswered = 0;
  #unansweredSize = 0;
  #silence = 0;

  /** `patience` is how long the server may be silent while it owes an answer. */
  constructor(endpoint: RedisEndpoint, life: AbortController, patience: number) {
    this.#endpoint = endpoint;
    this.#life = life;
    this.#patience = patience;
  }

  async open(): Promise<this> {
    const { signal } = this.#life;
    signal.throwIfAborted();
    await this.#expect(0, () => {
      const options = redisOptions(this.#endpoint);
      const socket = { ...options.socket, reconnectStrategy: false as const, signal };
      // In RESP3, a connection that has subscribed still takes commands.
      const client = (this.#client = this.#driver.createClient({
        ...options,
        socket,
        RESP: 3,
        maintNotifications: 'disabled',
        disableClientInfo: true,
        commandOptions: { timeout: undefined },
      }));
      this.#watchdog.period = periodFor(this.#patience, 250);
      signal.addEventListener('abort', () => {
        this.#watchdog.period = Infinity;
        if (client.isOpen) client.destroy();
      });
      return client.on('error', error => this.#life.abort(this.#explain(error))).connect();
    });
    return this;
  }

  send<Reply>(args: Argument[]): Promise<Reply> {
    const size = args.reduce((sum, arg) => sum + arg.length, 0);
    return this.#expect(size, () => this.#client.sendCommand<Reply>(args));
  }

  run<Reply>({ source, sha }: Script, keys: readonly string[], args: readonly string[]): Promise<Reply> {
    const rest = [String(keys.length), ...keys, ...args];
    return this.send<Reply>(['EVALSHA', sha, ...rest]).catch((error: ClusterError) => {
      if (replyOf(error) !== 'NOSCRIPT') throw error;
      return this.send<Reply>(['EVAL', source, ...rest]);
    });
  }

  /** The channels must share a hash slot. */
  subscribe(channels: string[], listener: (message: Buffer, channel: string) => void): Promise<void> {
    const hear = (message: Buffer, channel: Buffer): void => {
      this.#silence = 0;
      listener(message, channel.toString());
    };
    return this.#expect(0, () => this.#client.sSubscribe(channels, hear, true));
  }

  async #expect<Reply>(size: number, ask: () => Promise<Reply>): Promise<Reply> {
    this.#unanswered++;
    this.#unansweredSize += size;
    try {
      return await ask();
    } catch (thrown) {
      const error = this.#explain(thrown);
      if (error.code === 'REDIS_REFUSED') throw error;
      this.#life.abort(error);
      throw this.#life.signal.reason;
    } finally {
      this.#unanswered--;
      this.#unansweredSize -= size;
      this.#silence = 0;
    }
  }

  #explain(thrown: unknown): ClusterError {
    const cause = withoutSecrets(thrown, this.#endpoint);
    if (thrown instanceof this.#driver.ErrorReply) {
      const [, host, port] = /^MOVED \d+ (.*):(\d+)$/.exec(thrown.message) ?? [];
      if (port) this.movedTo = { host: host || this.#endpoint.host, port: Number(port) };
      if (!NOT_NOW.test(thrown.message)) {
        Object.assign(cause, { code: thrown.message.split(' ', 1)[0] });
        const message = `Redis at ${hostAndPort(this.#endpoint)} refused: ${cause.message}`;
        return new ClusterError('REDIS_REFUSED', message, { cause });
      }
    }
    return unreachable(this.#endpoint, cause);
  }

  #watch(elapsed: number): void {
    if (this.#unanswered === 0 || (this.#silence += elapsed) < this.#patience + this.#unansweredSize / BYTES_PER_MS)
      return;
    this.#life.abort(unreachable(this.#endpoint, new Error(`no answer in ${Math.round(this.#silence)} ms`)));
  }
}

/** The first word of the server's refusal, such as OOM. */
export function replyOf(error: unknown): unknown {
  return codeOf((error as Error).cause);
}
