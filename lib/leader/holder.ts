import type { Server } from 'node:net';
import { messageOf } from '../errors.js';
import { differingParts, type Identity } from '../protocol/identity.js';
import type { Join, Verdict } from '../protocol/join.js';
import { type ListenerRecord, removeRecord, replaceRecord } from '../transport/records.js';
import type { Channel } from './channel.js';
import { Grants } from './grants.js';
import { bind, Listener, type Tenant } from './listener.js';

/** The ports that this process holds or is binding. */
const holders = new Map<number, Promise<Holder | undefined>>();

const LONGEST_WAIT = 5000;
/** After a takeover the waiting followers come first: no election depends on the holder's own record. */
const RECORD_DELAY = 25;
/** Grants that nobody asks for again are first looked at when this many names are remembered. */
const FIRST_SWEEP = 256;

/** The listener on a group's own port. It alone decides who leads each channel of the group. */
export class Holder extends Listener {
  readonly #grants: Grants;
  readonly #record: ListenerRecord;
  /** The last decision in line for each name: they are made one at a time, since probing a grant takes a while. */
  readonly #turns = new Map<string, Promise<unknown>>();
  /** Followers that wait for a channel of this name to appear. */
  readonly #waiting = new Map<string, Set<() => void>>();
  #sweepAt = FIRST_SWEEP;

  /** Wins the port or shares this process's hold on it, until `release`. Undefined if another process has it. */
  static async hold(tenant: Tenant, isTakeover: boolean): Promise<Holder | undefined> {
    const { group } = tenant;
    let binding = holders.get(group);
    if (!binding) {
      binding = bind(group, tenant).then(server => server && new Holder(server, tenant, isTakeover));
      holders.set(group, binding);
      void binding.catch(() => undefined).then(holder => holder ?? holders.delete(group));
    }
    const holder = await binding;
    if (holder?.isClosed) return Holder.hold(tenant, isTakeover);
    holder?.tenants.add(tenant);
    return holder;
  }

  private constructor(server: Server, tenant: Tenant, isTakeover: boolean) {
    super(server, tenant);
    this.#grants = new Grants(this.group);
    this.#record = { group: this.group, port: this.port, pid: process.pid };
    const record = (): void => {
      if (this.isClosed) return;
      replaceRecord(this.#record);
      this.maintain(this.#record);
    };
    if (isTakeover) setTimeout(record, RECORD_DELAY).unref();
    else record();
  }

  release(tenant: Tenant): void {
    if (!this.tenants.has(tenant) || this.isClosed) return;
    if (this.tenants.size > 1) return void this.tenants.delete(tenant);
    removeRecord(this.#record);
    holders.delete(this.group);
    this.close();
    this.#grants.close();
    for (const name of this.#waiting.keys()) this.#wake(name);
  }

  /** Opens a channel on this port, unless it is led already. Resolves to the arguments that differ from a namesake's. */
  open(channel: Channel, tenant: Tenant): Promise<{ differing: string[] } | undefined> {
    const { identity } = tenant;
    return this.#inTurn(identity.name, async () => {
      if (await this.#search(identity, tenant)) return undefined;
      this.channels.add(channel);
      this.#wake(identity.name);
      return { differing: this.#differences(identity, []) };
    });
  }

  protected override async locate(join: Join, tenant: Tenant): Promise<Channel | Verdict> {
    const { channel, wait } = join;
    const decide = (): Promise<Channel | Verdict> => this.#inTurn(channel.name, () => this.#decide(join, tenant));
    const found = this.channelFor(channel) ?? (await decide());
    if (!wait || !('is' in found) || found.is !== 'vacant') return found;
    await this.#change(channel.name, Math.min(wait, LONGEST_WAIT));
    return decide();
  }

  async #decide({ channel, claim, pid }: Join, tenant: Tenant): Promise<Channel | Verdict> {
    const found = await this.#search(channel, tenant);
    if (found) return found;
    if (this.isClosed) return { is: 'retry' };
    if (claim === undefined) return { is: 'vacant', differing: this.#differences(channel, [...this.channels]) };
    try {
      this.#grants.add(channel, claim, pid);
    } catch (error) {
      return {
        is: 'retry',
        why: `a grant cannot be recorded (${messageOf(error)}): point TMPDIR at a writable folder`,
      };
    }
    this.#wake(channel.name);
    if (this.#grants.nameCount >= this.#sweepAt) void this.#sweep(tenant);
    return { is: 'granted' };
  }

  /** Forgets the grants that have ended. It runs when their number has doubled, so each grant pays a fixed share. */
  async #sweep({ secret }: Tenant): Promise<void> {
    this.#sweepAt = Infinity;
    for (const name of this.#grants.names()) {
      await this.#inTurn(name, () => this.#grants.find({ name }, secret)).catch(() => {});
    }
    this.#sweepAt = Math.max(FIRST_SWEEP, 2 * this.#grants.nameCount);
  }

  async #search(identity: Identity, { secret }: Tenant): Promise<Channel | Verdict | undefined> {
    const own = this.channelFor(identity);
    if (own) return own;
    const port = await this.#grants.find(identity, secret);
    if (this.isClosed) return { is: 'retry' };
    return port === undefined ? undefined : { is: 'redirect', port };
  }

  #differences(identity: Identity, channels: Channel[]): string[] {
    const others = [
      ...channels.map(c => c.settings.identity),
      ...this.#grants.named(identity.name).map(g => g.channel),
    ];
    const namesake = others.find(other => other.name === identity.name && other.parts);
    return namesake && identity.parts ? differingParts(identity, namesake) : [];
  }

  #inTurn<Result>(name: string, decide: () => Promise<Result>): Promise<Result> {
    const decision = (this.#turns.get(name) ?? Promise.resolve()).then(decide);
    const turn: Promise<unknown> = decision
      .catch(() => {})
      .then(() => this.#turns.get(name) === turn && this.#turns.delete(name));
    this.#turns.set(name, turn);
    return decision;
  }

  #change(name: string, ms: number): Promise<void> {
    return new Promise(resolve => {
      if (this.isClosed) return resolve();
      const waiters = this.#waiting.get(name) ?? new Set();
      const wake = (): void => {
        clearTimeout(timer);
        waiters.delete(wake);
        if (waiters.size === 0) this.#waiting.delete(name);
        resolve();
      };
      const timer = setTimeout(wake, ms);
      this.#waiting.set(name, waiters.add(wake));
    });
  }

  #wake(name: string): void {
    for (const wake of this.#waiting.get(name) ?? []) wake();
  }
}
