import type Base from 'sdk-base';
import { ClusterError, codeOf } from '../errors.js';
import { Host } from '../host/host.js';
import type { ChannelSettings } from '../leader/channel.js';
import { Codec } from '../protocol/codec.js';
import { hash, identify, type Identity } from '../protocol/identity.js';
import type { Method } from '../protocol/link.js';
import { Kind } from '../protocol/messages.js';
import { countdown, handlesClosed, pause } from '../time.js';
import { encodeArguments } from './arguments.js';
import { Call } from './call.js';
import type { Site } from './call_errors.js';
import { Calls, type CallsOwner } from './calls.js';
import { diagnostics } from './diagnostics.js';
import { Election, type Elector } from './election.js';
import { leaderNotReady, noLeader } from './election_errors.js';
import type { Settings } from './options.js';
import { type Publication, Publications } from './publications.js';
import { becomeReady, failReadyQuietly, watchListeners } from './sdk_base.js';
import { Subscriptions } from './subscriptions.js';
import type { Ending, Term } from './term.js';

export interface Recipe {
  settings: Settings;
  methods: readonly Method[];
  DataClient: new (...args: unknown[]) => object;
  args: unknown[];
}

/** How long into an election a closing client still expects a leader, for the sake of its waiting calls. */
const ELECTION_GRACE = 250;
const CLOSE_POLL = 2;

function identityOf({ settings: { name, identity, isLeader }, args }: Recipe): Identity {
  if (isLeader !== undefined) return { name };
  return identity === undefined ? identify(name, args) : { name, digest: hash(identity) };
}

/** One client's place in its group: what it has asked for, carried from each leader to the next. */
export class Member implements Elector, CallsOwner {
  readonly settings: Settings;
  readonly methods: readonly Method[];
  readonly codec: Codec;
  readonly channelSettings: ChannelSettings;
  readonly calls: Calls;
  readonly subscriptions: Subscriptions;
  readonly election: Election;
  /** `starting`: a leader is up and its real client is not. `draining`: the leader is handing over. */
  phase: 'electing' | 'starting' | 'attached' | 'draining' = 'electing';
  /** Why there is no ready leader, once that has been reported. */
  readyError: unknown;
  /** Called when `phase` or `readyError` changes, and when the client has closed. */
  readonly watchers = new Set<() => void>();

  readonly #client: Base;
  readonly #recipe: Recipe;
  readonly #publications: Publications;
  readonly #events = new Set<string>();
  #term: Term | undefined;
  #cancelWait: (() => void) | undefined;
  /** When the last ready leader went, by `performance.now()`. Undefined if there has been none. */
  #lostAt: number | undefined;
  readonly #createdAt = performance.now();
  #closing: Promise<void> | undefined;

  constructor(client: Base, recipe: Recipe) {
    const { settings, methods } = recipe;
    const site = { channel: settings.name, port: settings.port };
    const warn = (message: string): void => settings.logger.warn('[cluster-baton:%s] %s', settings.name, message);
    this.#client = client;
    this.#recipe = recipe;
    this.settings = settings;
    this.methods = methods;
    this.codec = new Codec(settings.maxMessageSize, settings.transcode, site);
    this.channelSettings = {
      ...settings,
      secret: settings.secret,
      transcode: settings.transcode,
      formatKey: settings.formatKey,
      identity: identityOf(recipe),
      site,
      methods,
      warn,
      onStall: (pid, ms) => this.#stalled(pid, ms),
      resign: () => this.election.resign(),
    };
    this.calls = new Calls(this, settings, this.codec);
    this.subscriptions = new Subscriptions(settings, this.codec, site, this.error);
    this.#publications = new Publications(settings.maxBacklogSize, warn);
    watchListeners(client, (event, wanted) => this.#listen(event, wanted));
    this.#awaitLeader();
    this.election = new Election(this, settings);
  }

  get site(): Site {
    const pid = this.#term?.leaderPid;
    return pid === undefined ? this.channelSettings.site : { ...this.channelSettings.site, pid };
  }

  get isClosed(): boolean {
    return this.#closing !== undefined;
  }

  readonly error = (error: unknown): void => void this.#client.emit('error', error);

  readonly closedError = (): Error => new ClusterError('CLOSED', 'the client is closed', this.channelSettings.site);

  waitError(): Error {
    if (this.phase === 'starting') return leaderNotReady(this.settings, this.site);
    return noLeader(this.settings, this.site, this.election.obstacle);
  }

  publish(method: Method, registration: unknown): void {
    const { singleMode, isLeader, port } = this.settings;
    const call = new Call(Kind.Oneway, method, [registration], undefined, () => {}, this.error);
    if (singleMode || isLeader || port === 0 || this.isClosed) return this.calls.submit(call);
    const publication = { method, payload: encodeArguments(this.codec, [registration], undefined).keep() };
    this.#publications.add(this.subscriptions.keyOf(registration), publication);
    this.calls.submit(this.#publishing(publication, [registration]));
  }

  withdraw(publishers: readonly Method[], registration: unknown): void {
    const key = this.subscriptions.keyOf(registration);
    for (const method of publishers) this.#publications.withdraw(key, method);
  }

  /** Lets calls in flight finish, hands over if leading, and leaves nothing behind. Safe to repeat. */
  close(): Promise<void> {
    // Set before any of the work, which may run the user's code.
    if (!this.#closing) this.#closing = Promise.resolve().then(() => this.#close());
    this.calls.refusal = this.closedError;
    return this.#closing;
  }

  // The election's side.

  makeHost(): Host {
    const { DataClient, args, settings, methods } = this.#recipe;
    const { name: channel, port, isBroadcast, trace, responseTimeout, maxWaitTime } = settings;
    const build = (): object => new DataClient(...args);
    const site = { channel, port };
    return new Host({ site, build, methods, codec: this.codec, isBroadcast, trace, responseTimeout, maxWaitTime });
  }

  termBegan(term: Term): void {
    this.#term = term;
    this.#enter('starting');
    for (const event of this.#events) term.link.listen(event, true);
  }

  termEnded({ lastSent, cause }: Ending): void {
    const { phase } = this;
    const pid = this.#term!.leaderPid;
    const hadLeader = phase === 'attached' || phase === 'draining';
    if (hadLeader) this.#lostAt = performance.now();
    this.#refuseCalls(undefined);
    this.subscriptions.attach(undefined);
    this.calls.lose(lastSent, cause);
    this.#term = undefined;
    this.#enter('electing');
    if (!hadLeader || this.isClosed) return;
    this.#awaitLeader();
    this.#client.emit('cluster:lost', { pid, graceful: phase === 'draining' });
  }

  electionFailed(error: unknown, isFinal: boolean): void {
    const isFirstLeader = this.#lostAt === undefined;
    // A leader that is paused as it takes over is no more an error than one that is paused later.
    if (!isFirstLeader && codeOf(error) === 'HANDSHAKE_TIMEOUT') return;
    if (isFinal) this.#refuseCalls(error);
    this.#failReady(error);
    if (isFirstLeader) this.calls.abandonWaiting(error);
  }

  // The leader's side.

  ready(): void {
    const { link, leaderPid: pid, role } = this.#term!;
    this.#cancelWait?.();
    this.readyError = undefined;
    this.election.succeeded();
    this.#enter('attached');
    this.subscriptions.attach(link);
    const queued = new Set(Array.from(this.calls.waiting, call => call.publication));
    const replay = this.#publications.all().filter(publication => !queued.has(publication));
    this.calls.open(
      link,
      replay.map(publication => this.#publishing(publication, undefined)),
    );
    if (this.isClosed || this.phase !== 'attached') return;
    becomeReady(this.#client);
    if (diagnostics.election.hasSubscribers) diagnostics.election.publish({ ...this.site, role });
    this.#client.emit('cluster:leader', { pid, self: role !== 'follower' });
  }

  notReady(error: unknown): void {
    this.election.giveWay();
    this.#refuseCalls(error);
    this.#failReady(error);
    this.calls.abandonWaiting(error);
  }

  leaving(lastStarted: number): void {
    if (this.phase !== 'attached') return;
    this.subscriptions.attach(undefined);
    this.calls.confirm(lastStarted);
    this.calls.takeBack(lastStarted);
    this.#enter('draining');
  }

  started(id: number): void {
    this.calls.confirm(id);
  }

  resolve(id: number, value: unknown): void {
    this.calls.resolve(id, value);
  }

  reject(id: number, error: unknown): void {
    this.calls.reject(id, error);
  }

  item(id: number, value: unknown, cost: number): void {
    this.calls.item(id, value, cost);
  }

  push(id: number, value: unknown): void {
    // Without broadcast nobody else is given this push.
    if (!this.isClosed || !this.settings.isBroadcast) this.subscriptions.push(id, value);
  }

  dropped(id: number, error: unknown): void {
    this.subscriptions.dropped(id, error);
  }

  event(name: string | symbol, args: unknown[]): void {
    // The client emits its own when it has closed.
    if (name !== 'close' || !this.isClosed) this.#client.emit(name, ...args);
  }

  gap(): void {
    this.#client.emit('cluster:gap', { pid: this.#term?.leaderPid });
  }

  #enter(phase: Member['phase']): void {
    if (this.phase === 'attached' && !this.isClosed) this.#client.ready(false);
    this.phase = phase;
    for (const watcher of this.watchers) watcher();
  }

  #awaitLeader(): void {
    this.#cancelWait?.();
    this.#cancelWait = countdown(this.settings.maxWaitTime, () => this.#failReady(this.waitError()));
  }

  /** The same failure, met again at each retry, is reported once. */
  #failReady(error: unknown): void {
    this.#cancelWait?.();
    const isNews = this.readyError === undefined || codeOf(error) !== codeOf(this.readyError);
    this.readyError = error;
    if (this.isClosed) return;
    if (isNews) this.#client.ready(error as Error);
    else failReadyQuietly(this.#client, error as Error);
    for (const watcher of this.watchers) watcher();
  }

  #refuseCalls(error: unknown): void {
    if (!this.isClosed) this.calls.refusal = error === undefined ? undefined : () => error;
  }

  #listen(event: string | symbol, wanted: boolean): void {
    if (typeof event !== 'string' || event.startsWith('cluster:')) return;
    if (wanted) this.#events.add(event);
    else this.#events.delete(event);
    this.#term?.link.listen(event, wanted);
  }

  /** A publication that found no leader has not failed: it goes to the next one. */
  #publishing(publication: Publication, args: unknown[] | undefined): Call {
    const report = (error: unknown): unknown =>
      ['BACKLOG_FULL', 'MESSAGE_TOO_LARGE'].includes(codeOf(error) as string) && this.error(error);
    const call = new Call(Kind.Oneway, publication.method, args, undefined, () => {}, report);
    call.payload = publication.payload;
    call.publication = publication;
    call.isReplay = args === undefined;
    return call;
  }

  #stalled(pid: number | undefined, ms: number): void {
    if (!this.settings.isCheckHeartbeat) return;
    const who = pid === undefined ? 'a cluster-client process' : `pid ${pid}`;
    this.channelSettings.warn(`${who} has been silent for ${ms}ms; it is busy or paused, and stays connected`);
    if (diagnostics.stall.hasSubscribers) diagnostics.stall.publish({ ...this.channelSettings.site, pid, ms });
    this.#client.emit('cluster:stall', { pid, ms });
  }

  async #close(): Promise<void> {
    const error = this.closedError();
    this.#cancelWait?.();
    failReadyQuietly(this.#client, error);
    this.calls.abandonStreams(error);
    if (!this.settings.isBroadcast) this.subscriptions.leave();
    const deadline = performance.now() + this.settings.responseTimeout;
    while (this.#expectsAnswers() && performance.now() < deadline) await pause(CLOSE_POLL);
    await this.election.stop();
    this.calls.close(error);
    this.subscriptions.close(error);
    for (const watcher of this.watchers) watcher();
    await handlesClosed();
    this.#client.emit('close');
  }

  #expectsAnswers(): boolean {
    // A leader's own calls are drained with everyone else's.
    if (this.calls.inFlight > 0) return this.#term?.role !== 'leader';
    if (this.calls.waiting.size === 0) return false;
    if (this.phase === 'draining') return true;
    if (this.phase === 'starting' && this.#lostAt !== undefined) return true;
    return performance.now() < (this.#lostAt ?? this.#createdAt) + ELECTION_GRACE;
  }
}
