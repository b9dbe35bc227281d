import { ClusterError } from '../errors.js';
import type { Attachment, Peer } from '../host/attachment.js';
import type { Host } from '../host/host.js';
import { LARGE_VALUE } from '../protocol/batch.js';
import type { Codec } from '../protocol/codec.js';
import type { Encoded } from '../protocol/encoded.js';
import type { FollowerTerms } from '../protocol/join.js';
import type { Method } from '../protocol/link.js';
import { type CallKind, ITEM_COST, Kind, STREAM_WINDOW, TRACED } from '../protocol/messages.js';
import type { Connection, Wire, WireReceiver } from '../transport/connection.js';
import { Heartbeat } from '../transport/heartbeat.js';

export interface SessionSettings {
  maxMessageSize: number;
  /** Past this many unread bytes, a follower's calls wait and its pushes are skipped. */
  maxQueueSize: number;
  heartbeatInterval: number;
  responseTimeout: number;
  onStall(pid: number | undefined, ms: number): void;
}

export interface Visitor extends FollowerTerms {
  /** Undefined for a cluster-client process. */
  pid: number | undefined;
  connection: Connection;
  wire: Wire;
}

/** This much reaches even a paused follower's side of the socket, where our hanging up cannot discard it. */
const DELIVERED_AT_ONCE = 32 * 1024;
/** How long a follower that has been sent no more than that gets to hang up. */
const LINGER = 250;
const TIME_SLICE = 1;
const MAX_EVENT_NAMES = 100_000;

/** One follower of one channel: its messages become calls on the host, and the host's answers become messages. */
export class Session implements Peer, WireReceiver {
  readonly visitor: Visitor;
  congested = false;
  readonly #codec: Codec;
  readonly #wire: Wire;
  readonly #connection: Connection;
  readonly #settings: SessionSettings;
  readonly #attachment: Attachment;
  readonly #methods: (Method | undefined)[];
  readonly #events = new Set<string | symbol>();
  readonly #heartbeat: Heartbeat;
  readonly #limit: number;
  #accepting = false;
  #isGone = false;
  #lastStarted = 0;
  #owesStarted = false;
  #lastDeadline = 0;
  /** When the packet being read arrived, or 0 before its first call. */
  #now = 0;
  /** How many ms of its time slice this follower's calls have used. */
  #spent = 0;

  constructor(host: Host, visitor: Visitor, settings: SessionSettings) {
    const { connection, wire, pid } = visitor;
    this.visitor = visitor;
    this.#codec = host.codec;
    this.#wire = wire;
    this.#connection = connection;
    this.#settings = settings;
    this.#limit = Math.min(settings.maxMessageSize, visitor.maxMessageSize);
    this.#methods = visitor.methods.map(name => host.methodNamed(name));
    this.#attachment = host.attach(this);
    this.#heartbeat = new Heartbeat(connection, wire, settings.heartbeatInterval, ms => settings.onStall(pid, ms));
    connection.onDrain = () => this.#drained();
    void connection.closed.then(() => {
      this.#isGone = true;
      this.#attachment.detach();
    });
    wire.use(this.#codec, this.#limit);
    wire.start(this);
    host.whenStarted(error => {
      this.#accepting = !error;
      this.#send(error ? Kind.NotReady : Kind.Ready, 0, error && this.#codec.encodeError(error, this.#limit));
    });
  }

  readonly follower: NonNullable<Peer['follower']> = () => {
    const { stalled, stalls } = this.#heartbeat;
    return { pid: this.visitor.pid, queuedBytes: this.#connection.queued, stalled, stalls };
  };

  /** Hangs up, once the follower has had time to read what it is owed. */
  end(): Promise<void> {
    this.#connection.flush();
    const { queued, writtenSinceHeard } = this.#connection;
    const patience = Math.max(this.#settings.responseTimeout, this.#lastDeadline - performance.now());
    return this.#connection.end(queued + writtenSinceHeard > DELIVERED_AT_ONCE ? patience : LINGER);
  }

  receive(kind: Kind, id: number, tag: number, amount: number, value: unknown): void {
    // Packets that were held back may be read after the follower has gone.
    if (this.#isGone) return;
    if (kind <= Kind.Status) {
      if (this.#accepting) this.#call(kind as CallKind, id, tag, amount, value as unknown[]);
      return;
    }
    switch (kind) {
      case Kind.Cancel:
        return this.#attachment.cancel(id);
      case Kind.Credit:
        return this.#attachment.credit(id, amount);
      case Kind.Subscribe: {
        const [key, registration] = value as [string, unknown];
        if (this.#accepting) this.#attachment.subscribe(id, this.#nameOf(tag), key, registration);
        return;
      }
      case Kind.Unsubscribe:
        return this.#attachment.unsubscribe(id);
      case Kind.Listen:
        if (amount === 0) this.#events.delete(value as string);
        else if (this.#events.add(value as string).size > MAX_EVENT_NAMES) break;
        return;
      case Kind.Ping:
        return this.#send(Kind.Pong, 0, undefined);
      case Kind.Pong:
        return;
    }
    throw new ClusterError('BAD_PACKET', `a follower sent a message of kind ${kind} that cannot be served`);
  }

  packetEnd(): void {
    if (this.#now > 0 && this.#wire === this.#connection) this.#spend(performance.now() - this.#now);
    this.#now = 0;
    if (this.#owesStarted) this.#send(Kind.Started, this.#lastStarted, undefined);
    this.#owesStarted = false;
  }

  resolve(id: number, value: unknown): void {
    let encoded: Encoded | undefined;
    try {
      if (value !== undefined) encoded = this.#encode(this.#codec.wrap(value));
    } catch (error) {
      return this.reject(id, error);
    }
    this.#sendOnce(Kind.Result, id, encoded);
  }

  reject(id: number, error: unknown): void {
    this.#send(Kind.Failure, id, this.#codec.encodeError(error, this.#limit));
  }

  item(id: number, value: unknown): number {
    const encoded = this.#encode(this.#codec.wrap(value));
    this.#sendOnce(Kind.Item, id, encoded);
    return encoded.size + ITEM_COST;
  }

  push(id: number, value: Encoded): void {
    try {
      this.#send(Kind.Push, id, this.#codec.within(this.#limit, value));
    } catch (error) {
      this.reject(0, error);
    }
  }

  dropped(id: number, error: unknown): void {
    this.#send(Kind.Dropped, id, this.#codec.encodeError(error, this.#limit));
  }

  hears(event: string | symbol): boolean {
    return this.#events.has(event);
  }

  event(name: string | symbol, args: unknown[]): void {
    try {
      this.#send(Kind.Event, 0, this.#encode([name, ...args]));
    } catch (error) {
      this.reject(0, name === 'error' ? args[0] : error);
    }
  }

  gap(): void {
    this.#send(Kind.Gap, 0, undefined);
  }

  leaving(): void {
    // cluster-client cannot take a call back, so its calls are served for as long as possible.
    if (this.visitor.pid === undefined) return;
    this.#accepting = false;
    this.#send(Kind.Leaving, this.#lastStarted, undefined);
  }

  /** A follower that has had its slice waits for a turn of the event loop, so that timers and the others get theirs. */
  #spend(ms: number): void {
    if ((this.#spent += ms) < TIME_SLICE) return;
    this.#connection.hold(true);
    setImmediate(() => {
      this.#spent = 0;
      this.#readOn();
    });
  }

  #readOn(): void {
    if (!this.congested && this.#spent < TIME_SLICE) this.#connection.hold(false);
  }

  #nameOf(tag: number): string {
    return this.visitor.methods[tag] ?? 'that method';
  }

  #call(kind: CallKind, id: number, tag: number, timeout: number, args: unknown[]): void {
    this.#lastStarted = id;
    if (kind === Kind.Oneway) this.#owesStarted = true;
    const carrier = tag & TRACED ? args.pop() : undefined;
    const index = tag & ~TRACED;
    if (this.#codec.transcode !== undefined) {
      try {
        args = args.map(arg => this.#codec.unwrap(arg));
      } catch (error) {
        return this.reject(kind === Kind.Oneway ? 0 : id, error);
      }
    }
    this.#now ||= performance.now();
    const deadline = timeout && this.#now + timeout;
    if (deadline > this.#lastDeadline) this.#lastDeadline = deadline;
    const method = this.#methods[index];
    const name = this.#nameOf(index);
    this.#attachment.call({ kind, id, method, name, args, carrier, deadline, credit: STREAM_WINDOW });
  }

  #encode(value: unknown): Encoded {
    return this.#codec.within(this.#limit, this.#codec.encode(value));
  }

  #send(kind: Kind, id: number, value: Encoded | undefined): void {
    this.#wire.send(kind, id, 0, 0, value);
    if (this.#connection.queued > this.#settings.maxQueueSize && !this.congested) {
      this.congested = true;
      this.#connection.hold(true);
    }
  }

  /** For a value that goes to this follower alone. A large one is written from where it lies. */
  #sendOnce(kind: Kind, id: number, value: Encoded | undefined): void {
    this.#send(kind, id, value);
    if (value !== undefined && value.size < LARGE_VALUE) this.#codec.reclaim(value);
  }

  #drained(): void {
    if (!this.congested) return;
    this.congested = false;
    this.#attachment.catchUp();
    this.#readOn();
  }
}
