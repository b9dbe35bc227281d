import type { Host } from '../host/host.js';
import { Channel, type ChannelSettings } from '../leader/channel.js';
import { Holder } from '../leader/holder.js';
import { bind, Listener, type Tenant } from '../leader/listener.js';
import type { Join } from '../protocol/join.js';
import { type Answer, ask } from '../transport/dial.js';
import { recordedOwner, removeRecord } from '../transport/records.js';
import { userSecret } from '../transport/user_folder.js';
import type { Site } from './call_errors.js';
import type { Settings } from './options.js';
import type { Seat } from './term.js';

/** A pinned leader that finds an unknown program on its port waits no longer than this to say so. */
const STRANGER_TIMEOUT = 500;

export type Outcome = Answer | { is: 'seated'; seat: Seat };

/** One client's attempts to lead its channel on a port, or to find who does. */
export class Candidate {
  readonly #settings: Settings;
  readonly #channelSettings: ChannelSettings;
  readonly #makeHost: () => Host;
  readonly #signal: AbortSignal;
  readonly #tenant: Tenant;
  /** Kept while following too: dropping the port would only make the others race for it again. */
  #holder: Holder | undefined;
  #lastDialled: number;
  #hasSecret = false;
  #hasFollowed = false;
  #hasToldDifference = false;

  constructor(settings: Settings, channelSettings: ChannelSettings, makeHost: () => Host, signal: AbortSignal) {
    this.#settings = settings;
    this.#channelSettings = channelSettings;
    this.#makeHost = makeHost;
    this.#signal = signal;
    this.#lastDialled = settings.port;
    const { scope, secret, allowUnauthenticated, connectTimeout, maxMessageSize, port } = settings;
    const { identity, warn } = channelSettings;
    this.#tenant = { identity, group: port, scope, secret, allowUnauthenticated, connectTimeout, maxMessageSize, warn };
  }

  /** The port that gave the last answer, which may be a granted one, and the process recorded there. */
  get site(): Site {
    const port = this.#lastDialled;
    const pid = recordedOwner(this.#tenant.group, port);
    return { ...this.#channelSettings.site, port, ...(pid === undefined ? {} : { pid }) };
  }

  /** One attempt. `wait` is how long the holder may keep one that cannot lead waiting for a leader. */
  async attempt(mayLead: boolean, wait: number): Promise<Outcome> {
    const { isLeader, secret, port, transcode, maxMessageSize } = this.#settings;
    // A leader that could not check a follower's proof should say so now.
    if (secret === undefined && !this.#hasSecret) userSecret(this.#channelSettings.site);
    this.#hasSecret = true;
    const seat = mayLead && (await this.#takePort());
    if (seat) return { is: 'seated', seat };

    const methods = this.#channelSettings.methods.map(method => method.name);
    const follower = { methods, canLead: isLeader !== false, transcoded: transcode !== undefined, maxMessageSize };
    const intent = isLeader ? 'find' : 'follow';
    const answer = await this.#ask(port, { intent, follower, wait: mayLead ? 0 : wait });
    this.#hasFollowed ||= answer.is === 'accepted';
    if (answer.is === 'vacant' && mayLead) return this.#claim(answer.differing ?? []);
    if (answer.is !== 'redirect') return answer;
    const second = await this.#ask(answer.port, { intent, follower });
    if (second.is === 'old') second.connection.destroy();
    // These mean that the grantee has just gone, which the holder will find out.
    return ['nobody', 'foreign', 'old', 'vacant', 'redirect'].includes(second.is) ? { is: 'retry' } : second;
  }

  releasePort(): void {
    this.#holder?.release(this.#tenant);
    this.#holder = undefined;
  }

  async #takePort(): Promise<Seat | undefined> {
    const holder = (this.#holder ??= await Holder.hold(this.#tenant, this.#hasFollowed));
    if (!holder) return undefined;
    const channel = new Channel(this.#makeHost(), this.#channelSettings);
    const opened = await holder.open(channel, this.#tenant);
    if (!opened) return undefined;
    this.#tellDifference(opened.differing);
    return this.#seat(channel, () => holder.channels.delete(channel));
  }

  /** Listens first and asks second, so that a grant always names a port that accepts connections. */
  async #claim(differing: string[]): Promise<Outcome> {
    const { identity, group } = this.#tenant;
    const listener = new Listener((await bind(0, this.#tenant))!, this.#tenant);
    const channel = new Channel(this.#makeHost(), this.#channelSettings);
    listener.channels.add(channel);
    let answer: Answer | undefined;
    try {
      answer = await this.#ask(group, { intent: 'find', claim: listener.port });
    } finally {
      if (answer?.is !== 'granted') {
        listener.close();
        await channel.dismiss();
      }
    }
    if (answer.is === 'old') answer.connection.destroy();
    if (answer.is !== 'granted') return answer.is === 'retry' ? answer : { is: 'retry' };
    const record = { group, port: listener.port, pid: process.pid, channel: identity };
    listener.maintain(record);
    this.#tellDifference(differing);
    const seat = this.#seat(channel, () => {
      removeRecord(record);
      listener.close();
    });
    return { is: 'seated', seat };
  }

  #seat(channel: Channel, free: () => void): Seat {
    const { host } = channel;
    return {
      role: 'leader',
      host,
      get hasSuccessor() {
        return channel.hasSuccessor;
      },
      start: () => host.start(),
      vacate: () =>
        host.close().finally(() => {
          free();
          this.releasePort();
        }),
      dismiss: () => channel.dismiss(),
    };
  }

  #ask(port: number, request: Omit<Join, 'channel' | 'group' | 'pid'>): Promise<Answer> {
    const { identity, group, scope, secret } = this.#tenant;
    const { isLeader, maxWaitTime, connectTimeout } = this.#settings;
    const isStranger = isLeader && recordedOwner(group, port) === undefined;
    this.#lastDialled = port;
    const timeout = Math.min(maxWaitTime, connectTimeout, isStranger ? STRANGER_TIMEOUT : Infinity);
    const join = { ...request, channel: identity, group, scope, pid: process.pid };
    return ask(port, join, { secret, timeout, signal: this.#signal });
  }

  #tellDifference(differing: string[]): void {
    if (differing.length === 0 || this.#hasToldDifference) return;
    this.#hasToldDifference = true;
    this.#tenant.warn(
      `not sharing with another client of this name, which differs in ${differing.join(', ')}. ` +
        'If they should share, give them one value of the option identity',
    );
  }
}
