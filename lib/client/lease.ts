import { createHash, randomUUID } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { ClusterError, codeOf } from '../errors.js';
import { type Address, addressOf, keyOf, labelOf } from '../redis/address.js';
import { type Connection, loadDriver } from '../redis/connection.js';
import { Dialer } from '../redis/dialer.js';
import { NOW, script, type Script } from '../redis/script.js';
import { pause, within } from '../time.js';

export interface Terms {
  address: Address;
  name: string;
  /** In ms. */
  length: number;
}

/** The task, while it runs under one lease. */
export interface Tenure extends EventEmitter {
  /** Aborts the task, and resolves once it has returned. */
  close(): Promise<void>;
}

const DEFAULT_LENGTH = 6000;
const [SHORTEST, LONGEST] = [300, 3_600_000];
/** A holder gives up after this share of a lease. The rest is for its task to stop in. */
const SAFE_SHARE = 2 / 3;
const RENEWALS_PER_LEASE = 6;
const RELEASE_TIMEOUT = 500;

/**
 * Takes a holder and a length. Gives a token, or 0 and the ms that the lease has left.
 *
 * A server that has restarted, been promoted or lost its keys may not know of a lease that still runs, so it first
 * grants nothing for one length. Tokens follow its clock, so that they go on rising after such a loss.
 */
const ACQUIRE = script(`${NOW}
local lease, fence = unpack(KEYS)
local info = redis.pcall('INFO', 'server')
local server = type(info) == 'string' and string.match(info, 'run_id:(%x+)')
if not server then return redis.error_reply('NOPERM a lease needs INFO, to tell when the server has restarted') end
if redis.call('HGET', fence, 'server') ~= server then
  redis.call('HSET', fence, 'format', 1, 'server', server)
  redis.call('SET', lease, 'nobody', 'NX')
  redis.call('PEXPIRE', lease, ARGV[2])
end
local holder = redis.call('GET', lease)
if holder and holder ~= ARGV[1] then return { 0, redis.call('PTTL', lease) } end
local token = math.max(now * 1000, (redis.call('HGET', fence, 'token') or 0) + 1)
redis.call('SET', lease, ARGV[1], 'PX', ARGV[2])
redis.call('HSET', fence, 'token', string.format('%.0f', token))
return { string.format('%.0f', token), 0 }`);

/** Takes a holder and a length, which is 0 to end the lease. Gives 0 if it is no longer that holder's. */
const RENEW = script(`
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])`);

/** Throws unless the options can be used and the driver is there. */
export function termsOf(name: string, url: unknown, length: unknown = DEFAULT_LENGTH): Terms {
  if (typeof url !== 'string')
    throw new ClusterError('BAD_OPTION', 'the option url must be a redis:// URL, as a string');
  if (typeof length !== 'number' || !(length >= SHORTEST && length <= LONGEST)) {
    throw new ClusterError('BAD_OPTION', `the option lease must be a number of ms from ${SHORTEST} to ${LONGEST}`);
  }
  const address = addressOf(url);
  loadDriver();
  return { address, name, length: Math.round(length) };
}

/** The real client of a job that spans hosts. Each host has one, and the one that holds the lease runs the task. */
export class Lessee extends EventEmitter {
  readonly #terms: Terms;
  readonly #keys: string[];
  readonly #begin: (token: number) => Tenure;
  readonly #dialer: Dialer<Connection>;
  readonly #closer = new AbortController();
  readonly #running: Promise<void>;
  #holder = randomUUID();
  #isHolding = false;
  /** The code of the trouble last reported, so that an outage is one error. */
  #trouble: unknown;

  constructor(terms: Terms, begin: (token: number) => Tenure) {
    super();
    this.#terms = terms;
    this.#begin = begin;
    const group = `job/${createHash('sha256').update(terms.name).digest('hex').slice(0, 32)}`;
    this.#keys = ['lease', 'fence'].map(key => keyOf(terms.address, group, key));
    this.#dialer = new Dialer(terms.address, {
      greet: dial => dial(Math.max(terms.length / 3, 1000)),
      down: (reason, isRedirected) => isRedirected || this.#report(reason),
    });
    this.#running = this.#run();
  }

  async close(): Promise<void> {
    this.#closer.abort();
    // Without the lease, a request for it may be on its way.
    await (this.#isHolding ? this.#running : this.#release());
    this.#dialer.end(new ClusterError('CLOSED', 'the job has been closed'));
    await this.#running;
  }

  async #run(): Promise<void> {
    const { signal: closed } = this.#closer;
    const { length } = this.#terms;
    while (!closed.aborted) {
      let wait = length / RENEWALS_PER_LEASE;
      try {
        const [[token, left], safeUntil] = await this.#ask<[string | 0, number]>(ACQUIRE, length);
        if (token === 0) wait = Math.min(wait, Math.max(left, 0) + 1);
        else if (!closed.aborted && performance.now() < safeUntil) await this.#hold(Number(token), safeUntil);
      } catch (error) {
        if (!closed.aborted) this.#report(error);
      }
      await pause(wait, closed);
    }
  }

  /** The lease is renewed until the task has returned, however long that takes after a close. */
  async #hold(token: number, safeUntil: number): Promise<void> {
    const { length, name, address } = this.#terms;
    const over = new AbortController();
    const lose = (why: string): void => {
      if (over.signal.aborted) return;
      over.abort();
      void tenure.close();
      this.emit('error', new ClusterError('LEASE_LOST', `the lease of "${name}" at ${labelOf(address)} ${why}`));
    };
    const expireAt = (time: number): NodeJS.Timeout =>
      setTimeout(lose, time - performance.now(), 'was not renewed in time');
    const renew = async (): Promise<void> => {
      for (;;) {
        await pause(length / RENEWALS_PER_LEASE, over.signal);
        if (over.signal.aborted) return;
        const answer = await this.#ask<number>(RENEW, length).catch(error => this.#report(error));
        if (!answer || over.signal.aborted) continue;
        if (answer[0] === 0) return lose('is no longer held by this host');
        clearTimeout(expiry);
        expiry = expireAt(answer[1]);
      }
    };

    this.#isHolding = true;
    let expiry = expireAt(safeUntil);
    const tenure = this.#begin(token).on('error', error => this.emit('error', error));
    void renew();
    await once(this.#closer.signal, 'abort', { signal: over.signal }).catch(() => {});
    await tenure.close();
    over.abort();
    clearTimeout(expiry);
    await this.#release();
    this.#isHolding = false;
  }

  /** A new name for the next lease, so that a command which was delayed on its way cannot touch that one. */
  async #release(): Promise<void> {
    const releasing = this.#dialer.line?.run(RENEW, this.#keys, [this.#holder, '0']);
    this.#holder = randomUUID();
    if (releasing) await within(RELEASE_TIMEOUT, releasing).catch(() => {});
  }

  /** Also gives until when a lease is safe. That counts from the sending, which is before the server's count begins. */
  #ask<Reply>(request: Script, length: number): Promise<[Reply, safeUntil: number]> {
    const holder = this.#holder;
    return this.#dialer.use(async connection => {
      const sentAt = performance.now();
      const reply = await connection.run<Reply>(request, this.#keys, [holder, String(length)]);
      this.#trouble = undefined;
      return [reply, sentAt + length * SAFE_SHARE];
    });
  }

  #report(error: unknown): void {
    if (codeOf(error) === this.#trouble || this.#closer.signal.aborted) return;
    this.#trouble = codeOf(error);
    this.emit('error', error);
  }
}
