import { ClusterError } from '../errors.js';
import type { Codec } from '../protocol/codec.js';
import type { Encoded } from '../protocol/encoded.js';
import type { Inbox, Link, Method, Request } from '../protocol/link.js';
import { ITEM_COST, Kind, STREAM_WINDOW, TRACED } from '../protocol/messages.js';
import type { Connection, Wire, WireReceiver } from '../transport/connection.js';

const LONGEST_TIMEOUT = 2 ** 32 - 1;

/** A host in another process, reached over a connection. */
export class Follower implements Link, WireReceiver {
  readonly isLocal = false;
  readonly limit: number;
  readonly #connection: Connection;
  readonly #wire: Wire;
  readonly #inbox: Inbox;
  readonly #codec: Codec;

  constructor(connection: Connection, wire: Wire, inbox: Inbox, codec: Codec, limit: number) {
    this.#connection = connection;
    this.#wire = wire;
    this.#inbox = inbox;
    this.#codec = codec;
    this.limit = limit;
  }

  get queued(): number {
    return this.#connection.queued;
  }

  call({ kind, id, method, carrier, payload, left }: Request): void {
    const tag = carrier === undefined ? method.index : method.index | TRACED;
    this.#wire.send(kind, id, tag, left > LONGEST_TIMEOUT ? 0 : Math.ceil(left) || 1, payload);
  }

  cancel(id: number): void {
    this.#wire.send(Kind.Cancel, id, 0, 0, undefined);
  }

  /** Credit goes back half a window at a time. */
  pull(id: number, cost: number): boolean {
    if (cost < STREAM_WINDOW / 2) return false;
    this.#wire.send(Kind.Credit, id, 0, cost, undefined);
    return true;
  }

  subscribe(id: number, method: Method, subject: Encoded): void {
    if (subject.size <= this.limit) return this.#wire.send(Kind.Subscribe, id, method.index, 0, subject);
    queueMicrotask(() => this.#inbox.dropped(id, this.#codec.tooLarge(subject.size, this.limit)));
  }

  unsubscribe(id: number): void {
    this.#wire.send(Kind.Unsubscribe, id, 0, 0, undefined);
  }

  listen(event: string, wanted: boolean): void {
    this.#wire.send(Kind.Listen, 0, 0, wanted ? 1 : 0, this.#codec.encode(event));
  }

  receive(kind: Kind, id: number, _tag: number, _amount: number, value: unknown, size: number): void {
    const inbox = this.#inbox;
    if (this.#codec.transcode !== undefined && (kind === Kind.Result || kind === Kind.Push || kind === Kind.Item)) {
      try {
        value = this.#codec.unwrap(value);
      } catch (error) {
        if (kind === Kind.Push) return inbox.error(error);
        this.cancel(id);
        return inbox.reject(id, error);
      }
    }
    switch (kind) {
      case Kind.Result:
        return inbox.resolve(id, value);
      case Kind.Push:
        return inbox.push(id, value);
      case Kind.Item:
        return inbox.item(id, value, size + ITEM_COST);
      case Kind.Failure:
        return id === 0 ? inbox.error(value) : inbox.reject(id, value);
      case Kind.Started:
        return inbox.started(id);
      case Kind.Dropped:
        return inbox.dropped(id, value);
      case Kind.Event: {
        const [name, ...args] = value as [string, ...unknown[]];
        return inbox.event(name, args);
      }
      case Kind.Ready:
        return inbox.ready();
      case Kind.NotReady:
        return inbox.notReady(value);
      case Kind.Leaving:
        return inbox.leaving(id);
      case Kind.Gap:
        return inbox.gap();
      case Kind.Ping:
        return this.#wire.send(Kind.Pong, 0, 0, 0, undefined);
      case Kind.Pong:
        return;
      default:
        throw new ClusterError('BAD_PACKET', `the leader sent a message of unknown kind ${kind}`);
    }
  }

  packetEnd(): void {}
}
