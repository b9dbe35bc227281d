import { Ready } from 'get-ready';
import { ClusterError, messageOf } from '../errors.js';
import { isError } from '../protocol/clone.js';
import type { Codec } from '../protocol/codec.js';
import { type ChannelStatus, type DelegateKind, type Method, undoes } from '../protocol/link.js';
import { type CallKind, Kind } from '../protocol/messages.js';
import { pause, within } from '../time.js';
import { Attachment, CallJob, type Order, type Peer } from './attachment.js';
import { Coalescer } from './coalesce.js';
import { invoke, invokeHook, type RealClient } from './invoke.js';
import { CallbackJob, type Job } from './job.js';
import { type Topic, Topics, type Upstream } from './topics.js';
import { type Step, Turns } from './turns.js';

/** Carries a caller's trace context to the real method. */
export interface TraceHook {
  /** Runs in the caller. What it returns travels with the call; undefined sends nothing. */
  capture(): unknown;
  /** Runs on the leader, and must call `run` at once, inside the restored context. `run` settles as the call does. */
  restore(carrier: unknown, run: () => Promise<unknown>, call: { channel: string; method: string }): unknown;
}

export interface HostSpec {
  site: { channel: string; port: number };
  build(): object;
  methods: readonly Method[];
  codec: Codec;
  isBroadcast: boolean;
  trace: TraceHook | undefined;
  responseTimeout: number;
  maxWaitTime: number;
}

const DRAIN_POLL = 2;

function permits({ kind }: Method, call: CallKind): boolean {
  if (call === Kind.Stream) return kind === 'stream';
  return kind === 'invoke' || kind === 'invokeOneway' || kind === 'publish' || kind === 'unPublish';
}

/** Owns one real client, and serves the clients attached to it. It knows nothing of sockets. */
export class Host {
  readonly attachments = new Set<Attachment>();
  readonly topics: Topics;
  readonly codec: Codec;
  /** One-way calls that have not finished. */
  oneways = 0;

  readonly #spec: HostSpec;
  readonly #methods: Map<string, Method>;
  readonly #turns: Turns;
  readonly #readiness = new Ready();
  readonly #coalescer = new Coalescer((caller, value) => this.#copyFor(caller, value));
  #state: ChannelStatus['state'] = 'starting';
  /** Defined from its construction until it is told to close. */
  #real: RealClient | undefined;
  #calls = 0;
  #closing: Promise<void> | undefined;

  constructor(spec: HostSpec) {
    this.#spec = spec;
    this.codec = spec.codec;
    this.#methods = new Map(spec.methods.map(method => [method.name, method]));
    const upstream: Upstream = {
      subscribe: (topic, onFailure) => this.#subscription(topic.method.name, topic, onFailure),
      unsubscribe: topic => this.#unsubscribe(topic),
    };
    this.#turns = new Turns(spec.responseTimeout);
    this.topics = new Topics(upstream, this.#turns, spec.codec, spec.isBroadcast);
  }

  get state(): ChannelStatus['state'] {
    return this.#state;
  }

  /** Builds the real client. Clients that attached before this hear its first events. */
  start(): void {
    const settle = (outcome: true | Error): void => {
      if (this.#state !== 'starting') return;
      this.#state = outcome === true ? 'ready' : 'failed';
      this.#readiness.ready(outcome);
    };
    new Promise(resolve => {
      const real = (this.#real = this.#spec.build() as RealClient);
      this.#tapEvents(real);
      resolve(invokeHook(real, 'ready', true));
    }).then(
      () => settle(true),
      (error: unknown) => settle(error instanceof Error ? error : this.#startFailure(error)),
    );
  }

  /** Calls back once the real client has started or failed to, unless the host is closing by then. */
  whenStarted(callback: (error: Error | undefined) => void): void {
    this.#readiness.ready(error => this.#state === 'closing' || callback(error));
  }

  attach(peer: Peer): Attachment {
    const attachment = new Attachment(this, peer);
    this.attachments.add(attachment);
    return attachment;
  }

  methodNamed(name: string): Method | undefined {
    return this.#methods.get(name);
  }

  notDelegated(method: string, as: string): ClusterError {
    const message = `the leader has not delegated ${method} as ${as}: delegate it alike in every process`;
    return new ClusterError('NOT_DELEGATED', message, { ...this.#spec.site, pid: process.pid, method });
  }

  /** Runs a call on the real client. Only what this process delegated itself is ever run. */
  run({ kind, method, name, args, carrier }: Order, caller: Job, pump?: Job): void {
    const real = this.#real;
    if (method === undefined || !permits(method, kind)) {
      return caller.reject(this.notDelegated(name, kind === Kind.Stream ? 'a stream' : 'a call'));
    }
    if (real === undefined) {
      return caller.reject(new ClusterError('CLOSED', 'the real client has closed', this.#spec.site));
    }
    this.#calls++;
    const callback = method.callback && kind === Kind.Call;
    const { trace, site } = this.#spec;
    let job = caller;
    try {
      const shared = method.coalesce && kind === Kind.Call ? this.#coalescer.share(caller, method, args) : caller;
      if (shared === undefined) return;
      job = shared;
      if (carrier === undefined || trace === undefined) return invoke(real, name, args, callback, pump ?? job);
      const run = (): Promise<unknown> => {
        const outcome = job.outcome();
        invoke(real, name, args, callback, pump ?? job);
        return outcome;
      };
      // A hook may return that promise, or one made from it.
      Promise.resolve(trace.restore(carrier, run, { channel: site.channel, method: name })).catch(() => {});
    } catch (error) {
      job.reject(error);
    }
  }

  status(): ChannelStatus {
    const all = [...this.attachments];
    return {
      leaderPid: process.pid,
      state: this.#state,
      followers: all.flatMap(({ peer, subscriptions, jobs }) =>
        peer.follower ? [{ ...peer.follower(), subscriptions: subscriptions.size, callsInFlight: jobs.size }] : [],
      ),
      subscriptions: this.topics.size,
      callsInFlight: all.reduce((sum, { jobs }) => sum + jobs.size, this.oneways),
      calls: this.#calls,
    };
  }

  /** Starts nothing more, lets running calls finish, then closes the real client. Rejects if that fails. */
  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  async #close(): Promise<void> {
    const { responseTimeout, maxWaitTime, site } = this.#spec;
    this.#state = 'closing';
    for (const { peer } of this.attachments) peer.leaving();
    const fallback = performance.now() + responseTimeout;
    while (this.#isBusy(fallback)) await pause(DRAIN_POLL);
    for (const attachment of this.attachments) attachment.cancelAll();

    const real = this.#real;
    this.#real = undefined;
    this.#turns.close();
    if (!real || (await within(maxWaitTime, invokeHook(real, this.#nameOf('close') ?? 'close', false)))) return;
    throw new ClusterError('CLOSE_TIMEOUT', `the real client did not close in ${maxWaitTime}ms`, site);
  }

  /** Whether a call is running that someone still waits for. `fallback` is the deadline of those that have none. */
  #isBusy(fallback: number): boolean {
    const now = performance.now();
    if (this.oneways > 0 && now < fallback) return true;
    for (const { jobs } of this.attachments) {
      for (const { deadline } of jobs.all()) if (now < (deadline || fallback)) return true;
    }
    return false;
  }

  #startFailure(cause: unknown): Error {
    const message = `the real client did not start: ${messageOf(cause)}`;
    const error = new ClusterError('START_FAILED', message, { ...this.#spec.site, pid: process.pid, cause });
    // An error from another realm fails `instanceof`, and would count as success in a `ready` call.
    return isError(cause) ? Object.assign(error, cause) : error;
  }

  #nameOf(kind: DelegateKind): string | undefined {
    return this.#spec.methods.find(method => method.kind === kind)?.name;
  }

  /** Wrapping `emit` survives the real client's `removeAllListeners`, and leaves its listener counts alone. */
  #tapEvents(real: RealClient): void {
    const { emit, on } = real;
    if (typeof emit !== 'function' || typeof on !== 'function') return;
    on.call(real, 'error', () => {});
    const value = (name: string | symbol, ...args: unknown[]): unknown => {
      const heard: unknown = emit.call(real, name, ...args);
      if (name === 'newListener' || name === 'removeListener') return heard;
      if (typeof name === 'string' && name.startsWith('cluster:')) return heard;
      for (const attachment of this.attachments) attachment.event(name, args);
      return heard;
    };
    Reflect.defineProperty(real, 'emit', { value, writable: true, configurable: true });
  }

  #subscription(name: string, { registration, listener }: Topic, onFailure: (error: unknown) => void): Step {
    return () => {
      if (!this.#real) return undefined;
      const job = new CallbackJob(() => {}, onFailure);
      invoke(this.#real, name, [registration, listener], false, job);
      return job.done ? undefined : job.outcome().catch(() => {});
    };
  }

  /** The method named for it, or else one that is not named for another. */
  #unsubscribe(topic: Topic): Step | undefined {
    const { methods } = this.#spec;
    const candidates = methods.filter(({ kind, name }) => kind === 'unSubscribe' && this.#real?.[name]);
    const isClaimed = (undo: Method): boolean =>
      methods.some(other => other.kind === 'subscribe' && undoes(undo, other));
    const method = candidates.find(undo => undoes(undo, topic.method)) ?? candidates.find(undo => !isClaimed(undo));
    return method && this.#subscription(method.name, topic, error => this.#report(error));
  }

  /** For a failure whose client may be gone. */
  #report(error: unknown): void {
    for (const { peer } of this.attachments) if (!peer.follower) peer.reject(0, error);
  }

  /** A follower's copy is made by the socket. What cannot be copied is shared. */
  #copyFor(caller: Job, value: unknown): unknown {
    if (typeof value !== 'object' || !(caller instanceof CallJob) || caller.owner.peer.follower) return value;
    try {
      return this.codec.copy(value);
    } catch {
      return value;
    }
  }
}
