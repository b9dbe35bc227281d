import { randomBytes } from 'node:crypto';
import { ClusterError, codeOf } from '../../errors.js';
import { type Address, keyOf, labelOf } from '../../redis/address.js';
import { type Connection, replyOf } from '../../redis/connection.js';
import { Dialer } from '../../redis/dialer.js';
import type { Script } from '../../redis/script.js';
import { within } from '../../time.js';
import { BEAT_INTERVAL, Leases } from './redis_leases.js';
import { Relay } from './redis_relay.js';
import { KEYS, OPEN, type Reply, VERIFY } from './redis_scripts.js';
import { checkFormat, type HostLink, type StorageUser } from './storage.js';

/** Large replies go to `reader`: Redis limits what it buffers for `commands`, which is a subscriber. */
export interface Line {
  commands: Connection;
  reader: Connection;
}

/** The latest entry known to have been stored. */
type Witness = [id: string, position: number, mark: string];

const STAMP_LENGTH = 12;
const PATIENCE = 3000;
const READER_PATIENCE = 30_000;
const OPEN_TIMEOUT = 3000;
const CLOSE_TIMEOUT = 500;

/** One leader's hold on one store: its connections, its lease, and the proof that the data is still what it was. */
export class RedisLink implements HostLink {
  readonly dialer: Dialer<Line>;
  readonly keys: Record<(typeof KEYS)[number], string>;
  readonly #address: Address;
  readonly #keyList: string[];
  readonly #user: StorageUser;
  readonly #relay: Relay;
  readonly #leases: Leases;
  #seen: Witness = ['', 0, ''];
  #told = '';
  /** Set from a break until the entries up to here have been applied. */
  #staleUntil: number | undefined;
  #beater: NodeJS.Timeout | undefined;

  constructor(address: Address, space: string, user: StorageUser) {
    this.#address = address;
    this.#user = user;
    this.keys = Object.fromEntries(KEYS.map(key => [key, keyOf(address, space, key)])) as typeof this.keys;
    this.#keyList = Object.values(this.keys);
    this.dialer = new Dialer(address, { greet: dial => this.#greet(dial), down: reason => this.down(reason) });
    // Channels, unlike keys, are shared by all of a server's databases.
    this.#relay = new Relay(user, keyOf(address, space, `${address.database}:`), () => this.dialer.line?.commands);
    this.#leases = new Leases(user.host, this.run.bind(this), this.#relay);
  }

  /** What every mark in this store's log starts with. */
  get stamp(): string {
    return this.#seen[0].slice(0, STAMP_LENGTH);
  }

  /** The last entry that this leader has heard of. */
  get head(): number {
    return this.#seen[1];
  }

  get unsent(): Promise<void> | undefined {
    return this.#relay.unsent;
  }

  async open(): Promise<void> {
    const { abandoned, isSuccessor, timeout } = this.#user;
    abandoned.addEventListener('abort', () => this.end(abandoned.reason as Error));
    await this.dialer.use(async () => {}, isSuccessor ? Infinity : Math.min(OPEN_TIMEOUT, timeout / 2));
    this.#beater = setInterval(() => this.#beat(), BEAT_INTERVAL);
  }

  isAlive(host: string): boolean {
    return !this.dialer.line || this.#leases.isAlive(host);
  }

  wasHere(host: string): boolean {
    return this.#leases.wasHere(host);
  }

  hears(host: string): boolean {
    return this.#relay.hears(host);
  }

  relay(message: unknown, host?: string): void {
    this.#relay.send(message, host);
  }

  async verify(witness: string): Promise<void> {
    if (witness === this.#told) return;
    const seen = JSON.parse(witness) as Witness;
    await this.dialer.use(({ commands }) => this.#runAs(seen, commands, VERIFY, []), this.#user.timeout);
  }

  /** Runs a guarded script. If the data is lost, that is the end of the link. */
  async run<Results extends unknown[]>(on: Connection, script: Script, ...args: string[]): Promise<Results> {
    try {
      const [head, mark, ...results] = await this.#runAs(this.#seen, on, script, args);
      this.#see(head, mark);
      return results as Results;
    } catch (error) {
      if (codeOf(error) === 'STORE_LOST') this.end(error as Error);
      throw error;
    }
  }

  /** This entry is on its way to the engine. */
  received(position: number, mark: string): void {
    this.#relay.position = position;
    this.#see(position, mark);
  }

  /** The engine has applied everything up to here, and the server can be reached. */
  applied(position: number): void {
    this.#relay.deliver((this.#relay.position = position));
    if (this.#staleUntil === undefined || position < this.#staleUntil) return;
    this.#staleUntil = undefined;
    this.#user.reachable(true);
  }

  /** A refusal at the start is a mistake in the set-up. Later, it may be a password that is being changed. */
  down(reason: Error): void {
    if (!this.#beater) return codeOf(reason) === 'REDIS_UNREACHABLE' ? undefined : this.end(reason);
    this.#staleUntil = Infinity;
    this.#tell();
    this.#user.reachable(false, reason);
  }

  /** No caller hears of a refusal in the background. Breaking the line reports it, and retries until it is lifted. */
  dropIfRefused(error: unknown): boolean {
    if (codeOf(error) !== 'REDIS_REFUSED') return false;
    this.dialer.drop(error as Error);
    return true;
  }

  end(reason: Error): void {
    clearInterval(this.#beater);
    this.dialer.end(reason);
  }

  async close(): Promise<void> {
    clearInterval(this.#beater);
    const { line } = this.dialer;
    const leaving = line && Promise.resolve(this.unsent).then(() => this.#leases.release(line.commands));
    if (leaving) await within(CLOSE_TIMEOUT, leaving).catch(() => {});
    this.end(new ClusterError('CLOSED', 'the store has been closed'));
  }

  damaged(detail: string): ClusterError {
    return new ClusterError(
      'STORE_DAMAGED',
      `${labelOf(this.#address)} is damaged: ${detail}. Restore it from a backup`,
    );
  }

  async #runAs(witness: Witness, on: Connection, script: Script, args: string[]): Promise<Exclude<Reply, string>> {
    const reply = await on
      .run<Reply>(script, this.#keyList, [...witness.map(String), ...args])
      .catch((cause: unknown) => {
        if (replyOf(cause) !== 'OOM') throw cause;
        throw new ClusterError('STORE_FULL', `${labelOf(this.#address)} has reached its maxmemory`, { cause });
      });
    if (typeof reply !== 'string') return reply;
    // Without its log or its snapshot, a store has nothing to carry on with.
    const accept = reply.startsWith('the key ') ? '' : `, or accept the loss with HDEL ${this.keys.meta} lost`;
    const choice = `import a backup under a new prefix${accept}`;
    throw new ClusterError(
      'STORE_LOST',
      `${labelOf(this.#address)} has lost data: ${reply}. Stop its users, then ${choice}`,
    );
  }

  async #greet(dial: (patience: number) => Promise<Connection>): Promise<Line> {
    const [commands, reader] = await Promise.all([dial(PATIENCE), dial(READER_PATIENCE)]);
    if (!this.stamp) await this.#identify(commands);
    await this.run(reader, VERIFY);
    // A line is good only if the commands that run in the background are allowed on it.
    await Promise.all([
      reader.send(['XREAD', 'STREAMS', this.keys.log, '$']),
      this.#relay.isListening(commands, this.#user.host),
      this.#relay.listen(commands),
    ]);
    if (this.#beater) this.#leases.reconnected();
    await this.#leases.beat(commands);
    if (this.#staleUntil !== undefined) this.#staleUntil = this.head;
    this.#tell();
    return { commands, reader };
  }

  async #identify(connection: Connection): Promise<void> {
    const label = labelOf(this.#address);
    const args = [String(this.#address.create), randomBytes(STAMP_LENGTH / 2).toString('hex')];
    const [format, id] = await connection.run<[string, string]>(OPEN, this.#keyList, args);
    if (format === 'absent') throw new ClusterError('NO_STORE', `there is no store at ${label}`);
    if (format === 'damaged') throw this.damaged(`the key ${this.keys.meta} is missing`);
    checkFormat(label, Number(format));
    this.#seen = [id, 0, ''];
  }

  #beat(): void {
    this.#tell();
    const { line } = this.dialer;
    // Any other failure that matters has broken the line, or ended the link.
    if (line) this.#leases.beat(line.commands).catch(error => this.dropIfRefused(error));
  }

  #see(position: number, mark: string): void {
    if (position > this.head) this.#seen = [this.#seen[0], position, mark];
  }

  #tell(): void {
    const witness = JSON.stringify(this.#seen);
    if (witness !== this.#told) this.#user.witnessed((this.#told = witness));
  }
}
