import { type Identity, isSameChannel } from '../protocol/identity.js';
import { ask } from '../transport/dial.js';
import { type ListenerRecord, readRecords, removeRecord, saveRecord } from '../transport/records.js';

type Grant = ListenerRecord & { channel: Identity };

const PROBE_TIMEOUT = 1000;
const PROBE_TRIES = 3;

/** The holder's knowledge of channels that are led on other ports. Records on disk carry it from holder to holder. */
export class Grants {
  readonly #group: number;
  /** By name. Kept in memory too, in case the folder is cleaned. */
  readonly #known = new Map<string, Grant[]>();

  constructor(group: number) {
    this.#group = group;
  }

  /** Every grant of this name that may still stand. */
  named(name: string): Grant[] {
    const recorded = readRecords(this.#group, name).filter((record): record is Grant => record.channel?.name === name);
    const remembered = (this.#known.get(name) ?? []).filter(
      ({ channel }) => !recorded.some(record => record.channel.digest === channel.digest),
    );
    return this.#remember(name, [...recorded, ...remembered]);
  }

  /** The port on which a channel is led, if any. `isHolder` says whether this process may still touch the records. */
  async find(channel: Identity, secret: string | undefined, isHolder: () => boolean): Promise<number | undefined> {
    for (const grant of this.named(channel.name)) {
      if (!isSameChannel(grant.channel, channel)) continue;
      if (await this.#stands(grant, secret)) return grant.port;
      if (isHolder()) removeRecord(grant);
      this.#remember(
        channel.name,
        this.#known.get(channel.name)!.filter(other => other !== grant),
      );
    }
    return undefined;
  }

  /** Throws if it cannot be recorded, since the next holder would then grant the channel again. */
  add(channel: Identity, port: number, pid: number): void {
    const grant = { group: this.#group, port, pid, channel };
    saveRecord(grant);
    this.#remember(channel.name, [...(this.#known.get(channel.name) ?? []), grant]);
  }

  #remember(name: string, grants: Grant[]): Grant[] {
    if (grants.length > 0) this.#known.set(name, grants);
    else this.#known.delete(name);
    return grants;
  }

  /** A grant stands while its port accepts connections, even silently, unless the answer shows another owner. */
  async #stands({ port, channel }: Grant, secret: string | undefined): Promise<boolean> {
    const join = { intent: 'find', channel, group: this.#group, pid: process.pid } as const;
    for (let tries = 0; tries < PROBE_TRIES; tries++) {
      const answer = await ask(port, join, { secret, timeout: PROBE_TIMEOUT });
      if ('connection' in answer) answer.connection.destroy();
      if (answer.is !== 'lost') return ['here', 'retry', 'silent', 'error'].includes(answer.is);
    }
    return false;
  }
}
