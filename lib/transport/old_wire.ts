import * as serializeJson from 'serialize-json';
import { ClusterError, type ErrorDetails, messageOf } from '../errors.js';
import { keyOf } from '../protocol/canonical.js';
import type { Codec, Transcode } from '../protocol/codec.js';
import type { Encoded } from '../protocol/encoded.js';
import type { Method } from '../protocol/link.js';
import { Kind, TRACED } from '../protocol/messages.js';
import type { Packet } from '../protocol/packet.js';
import type { Connection, Wire, WireReceiver } from './connection.js';

export interface OldPeerSettings {
  site: ErrorDetails;
  methods: readonly Method[];
  transcode: Transcode | undefined;
  formatKey: ((registration: unknown) => string) | undefined;
  responseTimeout: number;
  warn(this: void, message: string): void;
}

type Received = Required<Packet>;

/** cluster-client 3 puts this before its keys. Version 2 takes either form, and answers without it. */
const KEY_PREFIX = '$$inner$$__';

/** The name of the first type in `value` that serialize-json would turn into null or a plain object. */
function lostType(value: unknown): string | undefined {
  if (typeof value === 'bigint') return 'BigInt';
  if (typeof value !== 'object' || value === null) return undefined;
  if (Buffer.isBuffer(value) || value instanceof Date || value instanceof Error) return undefined;
  if (Object.getPrototypeOf(value) !== Object.prototype && !Array.isArray(value)) return value.constructor?.name;
  return Object.values(value).reduce<string | undefined>((found, item) => found ?? lostType(item), undefined);
}

/** Speaks our messages in cluster-client's packets, one for each. Nothing else knows that format. */
abstract class OldWire implements Wire {
  protected readonly connection: Connection;
  protected readonly settings: OldPeerSettings;
  protected receiver!: WireReceiver;
  protected codec!: Codec;
  #hasWarnedOfLoss = false;

  constructor(connection: Connection, settings: OldPeerSettings) {
    this.connection = connection;
    this.settings = settings;
  }

  use(codec: Codec, limit: number): void {
    this.codec = codec;
    this.connection.allow(limit);
  }

  start(receiver: WireReceiver): void {
    this.receiver = receiver;
    this.connection.onPackets(packet => {
      try {
        this.handle(packet);
      } catch (cause) {
        throw new ClusterError('BAD_PACKET', `cannot read ${packet.json.type} from cluster-client`, { cause });
      }
      receiver.packetEnd();
    });
  }

  send(kind: Kind, id: number, tag: number, amount: number, value: Encoded | undefined): void {
    try {
      this.translate(kind, id, tag, amount, value && this.codec.decode(value));
    } catch (cause) {
      const message = `cluster-client's format cannot carry a value: ${messageOf(cause)}`;
      this.failed(kind, id, new ClusterError('UNSENDABLE', message, { ...this.settings.site, cause }));
    }
  }

  protected abstract handle(packet: Received): void;
  protected abstract translate(kind: Kind, id: number, tag: number, amount: number, value: unknown): void;
  protected abstract failed(kind: Kind, id: number, error: Error): void;

  protected deliver(kind: Kind, id: number, value?: unknown, tag = 0, amount = 0): void {
    this.receiver.receive(kind, id, tag, amount, value, 0);
  }

  protected request(json: Packet['json'], id: number, body?: Buffer, timeout = 0): void {
    timeout ||= Math.min(this.settings.responseTimeout, 2 ** 31 - 1);
    this.connection.sendPacket({ json, id, body, timeout });
  }

  protected respond(json: Packet['json'], id: number, body?: Buffer): void {
    this.connection.sendPacket({ json, id, body, response: true });
  }

  /** With `transcode`, the layers above deal in its bytes already. */
  protected encodeValue(value: unknown): Buffer {
    const { transcode, warn } = this.settings;
    if (transcode) return (value as Buffer | undefined) ?? transcode.encode(undefined);
    const bytes = serializeJson.encode(value);
    // It is sent all the same: the peer gets what it always got, and an upgrade must not fail calls that used to pass.
    const lost = this.#hasWarnedOfLoss ? undefined : lostType(value);
    if (lost) warn(`a ${lost} was sent to a cluster-client process, whose format does not keep it`);
    this.#hasWarnedOfLoss ||= lost !== undefined;
    return bytes;
  }

  protected decodeValue(bytes: Buffer): unknown {
    if (bytes.length === 0) return undefined;
    return this.settings.transcode ? bytes : serializeJson.decode(bytes);
  }

  /** Errors and the answer to a registration go through `transcode` too. */
  protected get control(): Transcode {
    return this.settings.transcode ?? serializeJson;
  }
}

function errorFields(error: unknown): object {
  const { name = 'Error', stack, code } = error as Partial<ClusterError>;
  return { name, message: messageOf(error), stack, code };
}

function errorFrom(fields: unknown): Error {
  return Object.assign(new Error(messageOf(fields)), errorFields(fields ?? {}));
}

/** Our leader's end of a connection to a cluster-client follower. */
export class OldFollowerWire extends OldWire {
  /** By tag. The place after the delegated ones holds the last name that was not among them, for the error. */
  readonly methodNames = this.settings.methods.map(method => method.name);
  readonly #registrationId: number;
  /** An old follower routes by the key that it sent, so each of its keys is a subscription of its own. */
  readonly #idsByKey = new Map<string, number>();
  readonly #keysById = new Map<number, string>();
  #lastId = 0;
  /** What it sends before the real client is ready. */
  #early: Received[] | undefined = [];

  constructor(connection: Connection, settings: OldPeerSettings, registration: Received) {
    super(connection, settings);
    this.#registrationId = registration.id;
  }

  protected handle(packet: Received): void {
    const { json, id } = packet;
    if (json.type === 'heartbeat') return this.respond({ type: 'heartbeat_res' }, id);
    if (this.#early) {
      this.#early.push(packet);
      return this.connection.hold(true);
    }
    if (json.type === 'invoke') this.#invoke(packet);
    else if (json.type === 'subscribe') this.#subscribe(json.key as string, json.reg);
    else if (json.type === 'unSubscribe') this.deliver(Kind.Unsubscribe, this.#forget(json.key as string));
  }

  protected translate(kind: Kind, id: number, _tag: number, _amount: number, value: unknown): void {
    if (kind === Kind.Result) {
      this.respond(
        { type: 'invoke_result', success: true },
        id,
        value === undefined ? undefined : this.encodeValue(value),
      );
    } else if (kind === Kind.Push) {
      this.request({ type: 'subscribe_result', key: this.#keysById.get(id) }, ++this.#lastId, this.encodeValue(value));
    } else if (kind === Kind.Failure || kind === Kind.Dropped) this.failed(kind, id, value as Error);
    else if (kind === Kind.Ready || kind === Kind.NotReady) {
      const outcome = kind === Kind.Ready ? { success: true } : { success: false, error: errorFields(value) };
      this.respond({ type: 'register_channel_res' }, this.#registrationId, this.control.encode(outcome));
      if (kind === Kind.Ready) queueMicrotask(() => this.#serveEarly());
    }
  }

  protected failed(kind: Kind, id: number, error: Error): void {
    if (id !== 0 && (kind === Kind.Result || kind === Kind.Failure)) {
      return this.respond({ type: 'invoke_result', success: false }, id, this.control.encode(errorFields(error)));
    }
    if (kind === Kind.Dropped) this.#forget(this.#keysById.get(id)!);
    this.settings.warn(`a cluster-client follower cannot be told of this failure: ${messageOf(error)}`);
  }

  #serveEarly(): void {
    const early = this.#early!;
    this.#early = undefined;
    try {
      for (const packet of early) this.handle(packet);
      this.connection.hold(false);
    } catch (error) {
      this.connection.destroy(error);
    }
  }

  #invoke({ json, body, id, timeout }: Received): void {
    const args: unknown[] = [];
    for (let at = 0; args.length < (json.argLength as number);) {
      const end = at + 4 + body.readUInt32BE(at);
      args.push(this.decodeValue(body.subarray(at + 4, end)));
      at = end;
    }
    const tag = this.settings.methods.find(method => method.name === json.method)?.index ?? this.#unknown(json.method);
    this.deliver(json.oneway ? Kind.Oneway : Kind.Call, id, args, tag, timeout);
  }

  #subscribe(key: string, registration: unknown): void {
    if (this.#idsByKey.has(key)) return;
    const { methods, formatKey = keyOf } = this.settings;
    const id = ++this.#lastId;
    this.#idsByKey.set(key, id);
    this.#keysById.set(id, key);
    const tag = methods.find(method => method.kind === 'subscribe')?.index ?? this.#unknown('subscribe');
    this.deliver(Kind.Subscribe, id, [formatKey(registration), registration], tag);
  }

  #unknown(name: unknown): number {
    const tag = this.settings.methods.length;
    this.methodNames[tag] = String(name);
    return tag;
  }

  #forget(key: string): number {
    const id = this.#idsByKey.get(key) ?? 0;
    this.#idsByKey.delete(key);
    this.#keysById.delete(id);
    return id;
  }
}

/** Our follower's end of a connection to a cluster-client leader. */
export class OldLeaderWire extends OldWire {
  readonly #answer: Received;
  readonly #idsByKey = new Map<string, number>();
  readonly #subjectsById = new Map<number, { key: string; reg: unknown }>();

  /** `answer` is the leader's `register_channel_res`. */
  constructor(connection: Connection, settings: OldPeerSettings, answer: Received) {
    super(connection, settings);
    this.#answer = answer;
  }

  override start(receiver: WireReceiver): void {
    super.start(receiver);
    const error = this.#refusal();
    this.deliver(error ? Kind.NotReady : Kind.Ready, 0, error);
  }

  #refusal(): Error | undefined {
    const { body } = this.#answer;
    let cause: unknown;
    try {
      if (body.length === 0) return undefined;
      const { success, error } = this.control.decode(body) as { success?: unknown; error?: unknown };
      if (typeof success === 'boolean') return success ? undefined : errorFrom(error);
    } catch (error) {
      cause = error;
    }
    const message = 'cannot read the cluster-client leader: the option transcode must be alike in every process';
    return new ClusterError('BAD_OPTION', message, { ...this.settings.site, cause });
  }

  protected handle({ json, body, id }: Received): void {
    if (json.type === 'invoke_result') {
      if (json.success) this.deliver(Kind.Result, id, this.decodeValue(body));
      else this.deliver(Kind.Failure, id, errorFrom(body.length > 0 ? this.control.decode(body) : json));
    } else if (json.type === 'subscribe_result') {
      this.respond({ type: 'subscribe_result_res' }, id);
      const key = json.key as string;
      const subscription = this.#idsByKey.get(key) ?? this.#idsByKey.get(KEY_PREFIX + key);
      if (subscription !== undefined) this.deliver(Kind.Push, subscription, this.decodeValue(body));
    }
  }

  protected translate(kind: Kind, id: number, tag: number, amount: number, value: unknown): void {
    if (kind === Kind.Call || kind === Kind.Oneway)
      this.#invoke(id, tag, amount, value as unknown[], kind === Kind.Oneway);
    else if (kind === Kind.Subscribe) this.#subscribe(id, (value as [string, unknown])[1]);
    else if (kind === Kind.Unsubscribe) this.#unsubscribe(id);
    else if (kind === Kind.Ping) this.request({ type: 'heartbeat' }, 0);
    else if (kind === Kind.Stream || kind === Kind.Status) {
      const message = `the leader is a cluster-client process, which has no ${kind === Kind.Stream ? 'streams' : 'status'}`;
      this.failed(kind, id, new ClusterError('OLD_PEER', message, this.settings.site));
    }
  }

  protected failed(kind: Kind, id: number, error: Error): void {
    if (kind === Kind.Oneway) this.#confirm(id);
    queueMicrotask(() =>
      this.deliver(kind === Kind.Subscribe ? Kind.Dropped : Kind.Failure, kind === Kind.Oneway ? 0 : id, error),
    );
  }

  /** An old leader confirms no one-way call, so sending one has to do. */
  #confirm(id: number): void {
    queueMicrotask(() => this.deliver(Kind.Started, id));
  }

  #invoke(id: number, tag: number, timeout: number, args: unknown[], oneway: boolean): void {
    if (tag & TRACED) args.pop();
    const body = args.flatMap(arg => {
      const bytes = this.encodeValue(arg);
      const length = Buffer.alloc(4);
      length.writeUInt32BE(bytes.length);
      return [length, bytes];
    });
    const method = this.settings.methods[tag & ~TRACED]!.name;
    this.request({ type: 'invoke', method, argLength: args.length, oneway }, id, Buffer.concat(body), timeout);
    if (oneway) this.#confirm(id);
  }

  #subscribe(id: number, reg: unknown): void {
    const key = KEY_PREFIX + (this.settings.formatKey ?? JSON.stringify)(reg);
    this.request({ type: 'subscribe', key, reg }, 0);
    this.#idsByKey.set(key, id);
    this.#subjectsById.set(id, { key, reg });
  }

  #unsubscribe(id: number): void {
    const subject = this.#subjectsById.get(id);
    if (!subject) return;
    this.#subjectsById.delete(id);
    this.#idsByKey.delete(subject.key);
    this.request({ type: 'unSubscribe', ...subject }, 0);
  }
}
