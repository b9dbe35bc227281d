import { AsyncResource } from 'node:async_hooks';
import type { Codec } from '../protocol/codec.js';
import { IdTable } from '../protocol/id_table.js';
import type { Link } from '../protocol/link.js';
import { Kind } from '../protocol/messages.js';
import { argumentsAsCalled, encodeArguments } from './arguments.js';
import type { Call } from './call.js';
import { aborted, backlogFull, leaderLost, type Site, timedOut } from './call_errors.js';
import { Deadlines } from './deadlines.js';
import { diagnostics } from './diagnostics.js';
import type { Settings } from './options.js';
import { SignalWatch } from './signals.js';

export interface CallsOwner {
  readonly site: Site;
  /** Why a call that has waited `maxWaitTime` was never sent. */
  waitError(): Error;
  error(error: unknown): void;
}

/** About what a call weighs besides its arguments. */
const CALL_OVERHEAD = 256;
/** An idempotent call that has outlived this many leaders may be what kills them. */
const MAX_RESENDS = 5;

function byId(a: Call, b: Call): number {
  return a.id - b.id;
}

/** The table of one client's calls: those that wait for a leader, and those that wait for its answer. */
export class Calls {
  /** While set, new calls fail with what it returns. */
  refusal: (() => unknown) | undefined;

  readonly #owner: CallsOwner;
  readonly #settings: Settings;
  readonly #codec: Codec;
  readonly #deadlines = new Deadlines<Call>(
    () => this.#fileNewcomers(),
    call => this.#expire(call),
  );
  readonly #signals = new SignalWatch<Call>(call => this.abandon(call, aborted(call, this.#owner.site)));
  #waiting = new Set<Call>();
  readonly #pending = new IdTable<Call>();
  /** One-way calls that the leader has not yet said it started. */
  #unconfirmed: Call[] = [];
  /** Where pending calls went. It outlasts `#accepting` while a leader drains. */
  #link: Link | undefined;
  #accepting = false;
  #lastId = 0;
  #backlog = 0;
  /** Calls after this id, and these waiting ones, have begun since the deadlines last looked. */
  #lastFiled = 0;
  readonly #newlyWaiting: Call[] = [];

  constructor(owner: CallsOwner, settings: Settings, codec: Codec) {
    this.#owner = owner;
    this.#settings = settings;
    this.#codec = codec;
  }

  get site(): Site {
    return this.#owner.site;
  }

  get waiting(): ReadonlySet<Call> {
    return this.#waiting;
  }

  get inFlight(): number {
    return this.#pending.size + this.#unconfirmed.length;
  }

  /** Never throws: whatever goes wrong fails this call alone. */
  submit(call: Call): void {
    try {
      if (diagnostics.callStart.hasSubscribers || diagnostics.callEnd.hasSubscribers) this.#observe(call);
      if (this.refusal) throw this.refusal();
      if (call.signal !== undefined) {
        if (call.signal.aborted) throw aborted(call, this.#owner.site);
        this.#signals.add(call.signal, call);
      }
      if (this.#settings.trace !== undefined && !call.publication) call.carrier = this.#settings.trace.capture();
      if (this.#accepting) this.#send(call, this.#link!);
      else this.#wait(call);
    } catch (error) {
      this.#fail(call, error);
    }
  }

  /** Sends `first`, then every waiting call in order. */
  open(link: Link, first: Call[]): void {
    this.#link = link;
    const queue = (this.#waiting = new Set([...first, ...this.#waiting]));
    // Before any of them runs, since a real method may change what it is given.
    if (link.isLocal) for (const call of queue) this.#restoreArguments(call);
    // A real method in this process may add to the queue, or begin a handover, which replaces it.
    for (const call of queue) {
      if (this.#waiting !== queue) return;
      queue.delete(call);
      this.#deadlines.release(call);
      try {
        if (link.isLocal && call.context) call.context.runInAsyncScope(() => this.#send(call, link));
        else this.#send(call, link);
      } catch (error) {
        this.#fail(call, error);
      }
    }
    this.#accepting = this.#waiting === queue;
    if (this.#accepting) this.#newlyWaiting.length = 0;
  }

  /** The leader starts no call after `lastStarted`, so those go back to wait for the next one. */
  takeBack(lastStarted: number): void {
    this.#requeue(call => call.id > lastStarted);
  }

  /** The leader is gone. Only calls after `lastSent` are sure not to have run. */
  lose(lastSent: number, cause: unknown): void {
    this.#requeue(
      call => call.id > lastSent || (call.method.idempotent && !call.stream?.hasItems && call.resends++ < MAX_RESENDS),
    );
    this.#link = undefined;
    const { site } = this.#owner;
    const oneways = this.#unconfirmed.splice(0);
    for (const call of oneways) this.#finish(call);
    const lost = oneways.filter(call => !call.publication);
    if (lost[0]) this.#owner.error(leaderLost(`${lost.length} one-way call(s)`, lost[0].method.name, site, cause));
    for (const { id, method } of this.#pending.all().sort(byId)) {
      this.reject(id, leaderLost(`a call to ${method.name}`, method.name, site, cause));
    }
  }

  resolve(id: number, value: unknown): void {
    const call = this.#pending.take(id);
    if (call === undefined) return;
    this.#finish(call);
    call.resolve(value);
  }

  reject(id: number, error: unknown): void {
    const call = this.#pending.take(id);
    if (call !== undefined) this.#fail(call, error);
  }

  confirm(lastStarted: number): void {
    const unconfirmed = this.#unconfirmed;
    let count = 0;
    while (count < unconfirmed.length && unconfirmed[count]!.id <= lastStarted) this.#finish(unconfirmed[count++]!);
    unconfirmed.splice(0, count);
  }

  item(id: number, value: unknown, cost: number): void {
    this.#pending.get(id)?.stream?.item(value, cost);
  }

  pull(call: Call, cost: number, reads: number): boolean {
    return this.#pending.get(call.id) !== undefined && this.#link!.pull(call.id, cost, reads);
  }

  /** Stops waiting for a call, and tells the leader. Without an error, the call resolves to nothing. */
  abandon(call: Call, error?: unknown): void {
    if (this.#pending.take(call.id)) this.#link!.cancel(call.id);
    else if (!this.#waiting.delete(call)) return;
    if (error !== undefined) return this.#fail(call, error);
    this.#finish(call);
    call.resolve(undefined);
  }

  abandonStreams(error: unknown): void {
    for (const call of [...this.#pending.all(), ...this.#waiting]) if (call.stream) this.abandon(call, error);
  }

  abandonWaiting(error: unknown): void {
    // A copy, because a listener for the error may make another call.
    for (const call of Array.from(this.#waiting)) this.abandon(call, error);
  }

  close(error: unknown): void {
    this.abandonWaiting(error);
    this.#deadlines.stop();
  }

  #restoreArguments(call: Call): void {
    try {
      call.args = argumentsAsCalled(this.#codec, call);
    } catch (error) {
      this.abandon(call, error);
    }
  }

  #observe(call: Call): void {
    call.observed = { channel: this.#settings.name, method: call.method.name, startedAt: performance.now() };
    diagnostics.callStart.publish(call.observed);
  }

  /** Counts a call against the backlog. An empty backlog admits any one call. */
  #charge(call: Call, queued: number): void {
    const cost = (call.payload?.size ?? 0) + CALL_OVERHEAD;
    const used = Math.max(this.#backlog, queued);
    const { maxBacklogSize } = this.#settings;
    if (used + cost > maxBacklogSize && used > 0) throw backlogFull(call, maxBacklogSize, this.#owner.site);
    this.#backlog += call.cost = cost;
  }

  #wait(call: Call): void {
    try {
      call.payload ??= encodeArguments(this.#codec, call.args!, call.carrier);
    } catch (error) {
      // It can still be passed by reference, if this process comes to lead.
      if (this.#settings.isLeader === false && !this.#settings.singleMode) throw error;
    }
    this.#charge(call, 0);
    call.context = new AsyncResource('cluster-baton:call');
    this.#waiting.add(this.#startWaiting(call));
  }

  #startWaiting(call: Call): Call {
    call.id = 0;
    this.#deadlines.release(call);
    if (call.timeout === 0) call.left = Infinity;
    this.#newlyWaiting.push(call);
    this.#deadlines.expect(Math.min(this.#settings.maxWaitTime, call.left));
    return call;
  }

  #send(call: Call, link: Link): void {
    if (!link.isLocal) {
      const payload = (call.payload ??= encodeArguments(this.#codec, call.args!, call.carrier));
      this.#codec.within(link.limit, payload);
      call.args = undefined;
      if (call.cost === 0 && !call.isReplay) this.#charge(call, link.queued);
      if (call.stream) payload.keep();
      else if (call.timeout === 0 && call.kind !== Kind.Oneway) call.left = this.#settings.responseTimeout;
    }
    call.id = ++this.#lastId;
    if (call.kind !== Kind.Oneway) {
      this.#pending.add(call);
      this.#deadlines.expect(call.left);
    } else if (link.isLocal) this.#finish(call);
    else this.#unconfirmed.push(call);
    link.call(call);
    if (call.stream) this.pull(call, 0, call.stream.reads);
  }

  #requeue(isUnrun: (call: Call) => boolean): void {
    const back: Call[] = [];
    for (const call of this.#pending.all()) if (isUnrun(call) && this.#pending.take(call.id)) back.push(call);
    this.#unconfirmed = this.#unconfirmed.filter(call => !(isUnrun(call) && back.push(call)));
    back.sort(byId);
    this.#waiting = new Set([...back.map(call => this.#startWaiting(call)), ...this.#waiting]);
    this.#accepting = false;
  }

  #finish(call: Call, error?: unknown): void {
    this.#backlog -= call.cost;
    this.#deadlines.release(call);
    this.#signals.delete(call);
    if (call.observed === undefined) return;
    const duration = performance.now() - call.observed.startedAt;
    diagnostics.callEnd.publish(Object.assign(call.observed, error === undefined ? { duration } : { duration, error }));
  }

  #fail(call: Call, error: unknown): void {
    this.#finish(call, error);
    call.reject(error);
  }

  #fileNewcomers(): void {
    const sent = this.#pending.after(this.#lastFiled, this.#lastId);
    this.#lastFiled = this.#lastId;
    const waiting = this.#newlyWaiting.splice(0).filter(call => this.#waiting.has(call));
    for (const call of [...sent, ...waiting]) {
      // It has lasted, and may last long: its bytes should not pin those of the calls around it.
      call.payload?.keep();
      this.#deadlines.file(call, call.id === 0 ? this.#settings.maxWaitTime : Infinity);
    }
  }

  #expire(call: Call): void {
    const { responseTimeout } = this.#settings;
    const hasWaited = call.id === 0 && call.left > 0;
    this.abandon(call, hasWaited ? this.#owner.waitError() : timedOut(call, responseTimeout, this.#owner.site));
  }
}
