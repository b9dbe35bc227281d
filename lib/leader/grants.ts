import { setMaxListeners } from 'node:events';
import { type Identity, isSameChannel } from '../protocol/identity.js';
import { ask } from '../transport/dial.js';
import { isRunning, type ListenerRecord, readRecords, removeRecord, saveRecord } from '../transport/records.js';

type Grant = ListenerRecord & { channel: Identity };

/** Silence upholds a grant, so a short wait is a safe one. */
const PROBE_TIMEOUT = 250;

/** The holder's knowledge of channels that are led on other ports. Records on disk carry it from holder to holder. */
export class Grants {
  readonly #group: number;
  /** Made at the first probe. */
  #probes: AbortController | undefined;
  #isClosed = false;
  /** By name. Kept in memory too, in case the folder is cleaned. */
  readonly #known = new Map<string, Grant[]>();

  constructor(group: number) {
    this.#group = group;
  }

  /** Ends the probes under way. The records are now the next holder's. */
  close(): void {
    this.#isClosed = true;
    this.#probes?.abort();
  }

  get nameCount(): number {
    return this.#known.size;
  }

  names(): string[] {
    return [...this.#known.keys()];
  }

  /** The grants of this name that the last `find` left standing. */
  named(name: string): Grant[] {
    return this.#known.get(name) ?? [];
  }

  /** The port on which a channel is led, if any. Namesakes that look abandoned are checked, and dropped, on the way. */
  async find(channel: Identity, secret: string | undefined): Promise<number | undefined> {
    const { name } = channel;
    const recorded = readRecords(this.#group, name).filter((record): record is Grant => record.channel?.name === name);
    const digests = new Set(recorded.map(record => record.channel.digest));
    const grants = new Set([...recorded, ...this.named(name).filter(grant => !digests.has(grant.channel.digest))]);
    let port: number | undefined;
    for (const grant of grants) {
      if (port !== undefined || this.#isClosed) break;
      const isWanted = isSameChannel(grant.channel, channel);
      if (!isWanted && digests.has(grant.channel.digest) && isRunning(grant)) continue;
      if (await this.#stands(grant, secret)) port = isWanted ? grant.port : undefined;
      else if (grants.delete(grant) && !this.#isClosed) removeRecord(grant);
    }
    if (grants.size > 0) this.#known.set(name, [...grants]);
    else this.#known.delete(name);
    return port;
  }

  /** Throws if it cannot be recorded, since the next holder would then grant the channel again. */
  add(channel: Identity, port: number, pid: number): void {
    const grant = { group: this.#group, port, pid, channel };
    saveRecord(grant);
    this.#known.set(channel.name, [...this.named(channel.name), grant]);
  }

  /** A grant stands while its port accepts connections, even silently, unless the answer shows another owner. */
  async #stands(grant: Grant, secret: string | undefined): Promise<boolean> {
    const join = { intent: 'find', channel: grant.channel, group: this.#group, pid: process.pid } as const;
    const { signal } = (this.#probes ??= new AbortController());
    setMaxListeners(0, signal);
    const answer = await ask(grant.port, join, { secret, timeout: PROBE_TIMEOUT, signal });
    if ('connection' in answer) answer.connection.destroy();
    // A grantee hangs up when it is out of file descriptors, and fails the proof if the secret is replaced meanwhile.
    if (answer.is === 'lost' || answer.is === 'distrusted') return isRunning(grant);
    return ['here', 'retry', 'silent', 'error'].includes(answer.is);
  }
}
