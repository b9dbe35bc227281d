import { randomBytes } from 'node:crypto';
import { codeOf } from '../../errors.js';
import type { Json } from '../json.js';
import type { HostLink, OpenStorage, Storage } from '../storage/storage.js';
import { Attachment, type News, type Part } from './attachment.js';
import { type Done, Log } from './log.js';
import {
  type Caller,
  type Context,
  type Letter,
  type Machines,
  notAttached,
  type Peer,
  type PeerDirectory,
} from './machine.js';
import { type PeerCommand, Peers, type Restoration } from './peers.js';
import { type Relayed, Roster } from './roster.js';
import { State } from './state.js';
import { Writer } from './writer.js';

export interface EngineSetup {
  open: OpenStorage;
  machines: Machines;
  grace: number;
  timeout: number;
  /** Whether this process had the store open under an earlier leader. */
  isSuccessor: () => boolean;
}

/** 'now' runs on arrival, 'ordered' after the caller's earlier writes, and 'fresh' after those of other hosts too. */
export type Timing = 'now' | 'ordered' | 'fresh';

const SWEEP_INTERVAL = 100;

export function newId(): string {
  return randomBytes(10).toString('hex');
}

/** The real client, which only a leader has. Its async methods are called by each peer's Session. */
export class Engine {
  readonly host = newId();
  readonly grace: number;
  peers!: PeerDirectory;
  recovering: Promise<void> | undefined;
  readonly #machines: Machines;
  readonly #started: Promise<void>;
  readonly #roster: Roster;
  readonly #abandon = new AbortController();
  readonly #writer = new Writer(this.host, (writer, seq, text) => this.#store(writer, seq, text));
  #storage: Storage | undefined;
  #log: Log | undefined;
  #state: State | undefined;
  #sweeper: NodeJS.Timeout | undefined;
  #reachable = true;
  #hasRecovered = false;
  #wasRefused = false;
  #witness: string | undefined;
  #failure: Error | undefined;

  constructor({ open, machines, grace, timeout, isSuccessor }: EngineSetup) {
    this.grace = grace;
    this.#machines = machines;
    this.#roster = new Roster(this);
    this.#started = this.#start(open, timeout, isSuccessor());
  }

  get link(): HostLink | undefined {
    return this.#storage?.link;
  }

  ready(): Promise<void> {
    return this.#started;
  }

  /** A peer's subscription is its presence: the core ends it when the peer's process dies. */
  subscribe(id: string, listener: (news: News) => void): void {
    this.#roster.attachments.set(id, new Attachment(listener));
  }

  unSubscribe(id: string): void {
    this.#roster.attachments.get(id)?.reset();
    this.#roster.attachments.delete(id);
    if (this.peers.get(id)) this.remove(id, this.host);
  }

  /** Resolves to whether the peer was registered already. */
  async attach(
    self: Omit<Peer, 'host'>,
    restorations: Restoration[],
    returning: boolean,
    witness?: string,
  ): Promise<boolean> {
    if (witness && !this.#failure) await this.link?.verify(witness);
    const attachment = this.#roster.attachments.get(self.id);
    if (this.#failure) throw this.#failure;
    if (!attachment) throw notAttached();
    attachment.reset();
    if (returning && this.#storage?.volatile && !this.peers.get(self.id) && !this.#hasRecovered) this.#recover();
    const known = this.peers.get(self.id);
    if (known?.host !== this.host) {
      if (this.peers.named(self.name)) this.#roster.sweep(SWEEP_INTERVAL);
      await this.#join(attachment, ['join', { ...self, host: this.host }, restorations]);
    }
    attachment.caller = { id: self.id, name: self.name };
    if (this.#witness) attachment.tell('witness', this.#witness);
    attachment.tell('reachable', this.#reachable);
    this.#roster.release(self.id);
    return known !== undefined;
  }

  async write(id: string, writer: string, seq: number, text: string): Promise<string> {
    const attachment = this.#attached(id);
    attachment.retryJoin?.();
    const waiting: (() => void)[] = (attachment.afterWrite = []);
    const then = (): void => {
      if (attachment.afterWrite === waiting) attachment.afterWrite = undefined;
      for (const run of waiting) run();
    };
    return this.#store(writer, seq, text, then, attachment.takeReads());
  }

  async call(id: string, timing: Timing, machine: string, request: unknown): Promise<unknown> {
    return this.#when(id, timing, caller => this.#state?.machine(machine).call?.(request, caller));
  }

  async read(id: string, machine: string, request: unknown): Promise<unknown> {
    return this.#when(id, 'fresh', (caller, attachment) => {
      return attachment.split(JSON.stringify(this.#state!.machine(machine).call?.(request, caller)) ?? '');
    });
  }

  async nextPart(id: string, number: number): Promise<Part> {
    const part = this.#attached(id).nextPart(number);
    if (!part) throw notAttached();
    return part;
  }

  /** The snapshot is the reply, not a push, because the core never skips a reply to a slow reader. */
  async watch(id: string, timing: Timing, feed: number, machine: string, topic: Json): Promise<unknown> {
    return this.#when(id, timing, (caller, attachment) => {
      const watch = this.#state!.machine(machine).watch!(topic, caller, text => attachment.emit(feed, text));
      attachment.watches.set(feed, watch);
      return attachment.split(JSON.stringify(watch.snapshot));
    });
  }

  async unwatch(id: string, feed: number): Promise<void> {
    this.#roster.attachments.get(id)?.unwatch(feed);
  }

  async post(id: string, to: string, letter: Letter): Promise<void> {
    this.#attached(id);
    this.#roster.send(to, letter);
  }

  async close(): Promise<void> {
    if (!this.#log) this.#abandon.abort(notAttached());
    await this.#started.catch(() => {});
    clearInterval(this.#sweeper);
    this.#stopMachines();
    await this.#log?.close();
  }

  remove(peer: string, host: string): void {
    // After a failure, the sweep finds the peer again.
    this.#submit('peers', ['leave', peer, host]).catch(() => {});
    this.#writer.flush();
  }

  async #start(open: OpenStorage, timeout: number, isSuccessor: boolean): Promise<void> {
    this.#storage = await open({
      host: this.host,
      timeout,
      isSuccessor,
      abandoned: this.#abandon.signal,
      witnessed: witness => {
        this.#witness = witness;
        for (const attachment of this.#roster.attachments.values()) {
          if (attachment.caller) attachment.tell('witness', witness);
        }
      },
      relayed: message => this.#relayed(message as Relayed),
      reachable: (yes, reason) => this.#setReachable(yes, reason),
    });
    const log = new Log(this.#storage, {
      create: () => this.#createState(),
      adopt: state => this.#adopt(state),
      warn: error => this.#report(error),
      fail: error => {
        this.#failure = error;
        this.#report(error);
        for (const attachment of this.#roster.attachments.values()) attachment.tell('reachable', false);
      },
    });
    await log.start().catch(async (error: unknown) => {
      await log.close();
      throw error;
    });
    this.#log = log;
    this.#roster.sweep(Infinity);
    this.#sweeper = setInterval(() => this.#roster.sweep(SWEEP_INTERVAL), SWEEP_INTERVAL).unref();
    for (const machine of this.#state!.machines.values()) machine.start?.();
  }

  /** An outage shows as staleness. A refusal needs someone to act, so it is also reported, once. */
  #setReachable(yes: boolean, reason?: Error): void {
    if (codeOf(reason) === 'REDIS_REFUSED' && !this.#wasRefused) this.#report(reason);
    this.#wasRefused = !yes && (this.#wasRefused || codeOf(reason) === 'REDIS_REFUSED');
    if (yes === this.#reachable) return;
    this.#reachable = yes;
    for (const attachment of this.#roster.attachments.values()) attachment.tell('reachable', yes);
  }

  #createState(): State {
    const state = new State();
    const peers = new Peers(state, (event, peer) => state === this.#state && this.#roster.onPeer(event, peer));
    const recovering = (): Promise<void> | undefined => this.recovering;
    const context: Context = {
      host: this.host,
      peers,
      get recovering() {
        return recovering();
      },
      isAttached: peer => this.#roster.isAttached(peer),
      catchUp: () => this.#catchUp(),
      submit: (machine, command) => this.#submit(machine, command),
      send: (peer, letter) => this.#roster.send(peer, letter),
      relay: (machine, message) => this.link?.relay(['machine', machine, message] satisfies Relayed),
    };
    state.machines.set('peers', peers);
    for (const [name, create] of Object.entries(this.#machines)) state.machines.set(name, create(context));
    return state;
  }

  #adopt(state: State): void {
    for (const attachment of this.#roster.attachments.values()) this.#roster.dismiss(attachment);
    this.#stopMachines();
    this.#state = state;
    this.peers = state.machine('peers') as Peers;
    if (this.#log) for (const machine of state.machines.values()) machine.start?.();
  }

  #stopMachines(): void {
    for (const machine of this.#state?.machines.values() ?? []) machine.stop?.();
  }

  #catchUp(): Promise<void> | undefined {
    return this.link && this.#reachable ? this.#log?.catchUp() : undefined;
  }

  #recover(): void {
    this.#hasRecovered = true;
    this.recovering = new Promise(resolve => {
      setTimeout(() => resolve((this.recovering = undefined)), this.grace).unref();
    });
  }

  /** A peer that cannot be registered on a full disk is let in all the same, so that the store can still be read. */
  async #join(attachment: Attachment, command: PeerCommand): Promise<void> {
    attachment.retryJoin = undefined;
    const joining = this.#submit('peers', command);
    this.#writer.flush();
    try {
      await joining;
    } catch (error) {
      if (codeOf(error) !== 'STORE_FULL') throw error;
      attachment.retryJoin = () => void this.#join(attachment, command).catch(cause => attachment.tell('error', cause));
    }
  }

  #submit(machine: string, command: unknown): Promise<unknown> {
    return this.#writer.write(machine, JSON.stringify(command));
  }

  #store(writer: string, seq: number, text: string, then?: () => void, before?: () => void): Promise<string> {
    return new Promise((resolve, reject) => {
      const done: Done = answer => {
        if (typeof answer === 'string') resolve(answer);
        else reject(answer);
        then?.();
      };
      this.#log!.submit(writer, seq, text, done, before);
    });
  }

  #attached(id: string): Attachment {
    if (this.#failure) throw this.#failure;
    const attachment = this.#roster.attachments.get(id);
    if (!attachment?.caller) throw notAttached();
    return attachment;
  }

  #when(id: string, timing: Timing, run: (caller: Caller, attachment: Attachment) => unknown): unknown {
    const attachment = this.#attached(id);
    const afterWrite = timing === 'now' ? undefined : attachment.afterWrite;
    const later = async (): Promise<unknown> => this.#when(id, 'now', run);
    const catchingUp = timing === 'fresh' && this.#catchUp();
    if (catchingUp) {
      const written = afterWrite && new Promise<void>(resolve => afterWrite.push(resolve));
      return attachment.readWhen(Promise.all([written, catchingUp]), later);
    }
    if (afterWrite) return new Promise(resolve => afterWrite.push(() => resolve(later())));
    return run(attachment.caller!, attachment);
  }

  #relayed(message: Relayed): void {
    if (!this.#log) return;
    if (message[0] === 'letter') this.#roster.forward(message[1], message[2]);
    else if (message[0] === 'left') this.#roster.tellLeft(message[1]);
    else this.#state?.machines.get(message[1])?.relayed?.(message[2]);
  }

  #report(error: unknown): void {
    for (const attachment of this.#roster.attachments.values()) attachment.tell('error', error);
  }
}
