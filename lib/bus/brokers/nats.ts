import { randomUUID } from 'node:crypto';
import { channel } from 'node:diagnostics_channel';
import type { Socket } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type * as Nats from '@nats-io/transport-node';
import { requirePeer } from '../../optional.js';
import { hostAndPort, tlsOptions } from '../../redis_url.js';
import type { BrokerAddress } from '../address.js';
import { readPayloads } from '../parcel.js';
import type { Parcel } from '../parcel.js';
import { tooLarge } from '../payload.js';
import type { Connection, Refusal, RefusedPatterns, Sink } from './connection.js';
import { followsOurHeaders, HEADER, Packets } from './nats_packets.js';
import { subjectOf, subjectsOf, topicOf, unquoted } from './nats_subject.js';

/** The driver's queue of outgoing bytes, which its types leave out. */
type Client = Nats.NatsConnection & { protocol: { sendCommand(bytes: Uint8Array): void } };

/** Only the error for a subscription that was live until a reload names its id. */
const REVOKED = / \(sid "\d+"\)$/;

export class NatsConnection implements Connection {
  readonly #driver = requirePeer<typeof Nats>('@nats-io/transport-node', 'a bus on NATS');
  readonly #address: BrokerAddress;
  readonly #sink: Sink;
  readonly #prefix: string;
  /** A queue group gets one copy however many of its subscriptions match, and this one has no other member. */
  readonly #queue = `baton-${randomUUID()}`;
  readonly #subscriptions = new Map<string, Nats.Subscription[]>();
  /** For each batch in flight, the subjects that the server has denied since it was sent. */
  readonly #denials = new Set<Map<string, string>>();
  /** While subscriptions are on trial, the server's errors. */
  #objections: string[] | undefined;
  #client!: Client;
  #socket: Socket | undefined;
  #isClosed = false;

  constructor(address: BrokerAddress, sink: Sink) {
    this.#address = address;
    this.#sink = sink;
    this.#prefix = address.path && `${address.path}.`;
  }

  async open(): Promise<void> {
    const { username, password } = this.#address;
    // The driver cannot give up on a server that stays silent, and leaks that socket. So take hold of it: in a turn
    // of its own, and with no look-up to wait for, it is the only socket made.
    await nextTurn();
    if (this.#isClosed) return;
    const sockets = channel('net.client.socket');
    const hold = (made: unknown): unknown => (this.#socket ??= (made as { socket: Socket }).socket);
    sockets.subscribe(hold);
    queueMicrotask(() => process.nextTick(() => sockets.unsubscribe(hold)));
    this.#client = (await this.#driver.connect({
      servers: hostAndPort(this.#address),
      ...(password ? { user: username, pass: password } : { token: username }),
      tls: tlsOptions(this.#address),
      name: 'cluster-baton',
      reconnect: false,
      resolve: false,
      noAsyncTraces: true,
    })) as Client;
    if (this.#isClosed) return this.close();
    void this.#client.closed().then(error => this.#sink.lost(error ?? new Error('the server hung up')));
    void this.#watchErrors();
  }

  async #watchErrors(): Promise<void> {
    for await (const status of this.#client.status()) {
      if (status.type !== 'error') continue;
      const { error } = status;
      if (error instanceof this.#driver.PermissionViolationError && error.operation === 'publish') {
        for (const denied of this.#denials) denied.set(unquoted(error.subject), error.message);
      } else if (this.#objections && !REVOKED.test(error.message)) this.#objections.push(error.message);
      // The next connection finds out which patterns are still allowed.
      else this.#sink.lost(error);
    }
  }

  /** Errors precede the answer on the wire, but the driver's iterator hands them over later. */
  async #awaitErrors(): Promise<void> {
    await this.#client.flush();
    await nextTurn();
  }

  #receive(message: Nats.Msg): void {
    const { data } = message;
    const payload = Buffer.isBuffer(data) ? data : Buffer.from(data.buffer, data.byteOffset, data.length);
    const topic = topicOf(message.subject.slice(this.#prefix.length));
    const isJson = followsOurHeaders(data) || message.headers?.get(HEADER) === 'json';
    this.#sink.message(topic, isJson ? payload : Buffer.from(JSON.stringify(payload.toString())));
  }

  async publish(parcel: Parcel): Promise<Refusal[]> {
    const refusals: Refusal[] = [];
    const subjects = new Map(parcel[0].map(topic => [topic, this.#prefix + subjectOf(topic)]));
    const limit = this.#client.info!.max_payload;
    const packets = new Packets(limit);
    readPayloads(parcel, (topic, payload, index) => {
      const bytes = packets.add(subjects.get(topic)!, payload);
      if (bytes > limit) {
        refusals.push({ index, code: 'MESSAGE_TOO_LARGE', reason: tooLarge(bytes, limit, "NATS's max_payload") });
      }
    });
    this.#client.protocol.sendCommand(packets.finish());

    const denied = new Map<string, string>();
    this.#denials.add(denied);
    await this.#awaitErrors();
    this.#denials.delete(denied);
    if (denied.size > 0) {
      readPayloads(parcel, (topic, _payload, index) => {
        const reason = denied.get(subjects.get(topic)!);
        if (reason) refusals.push({ index, code: 'BROKER_REFUSED', reason });
      });
    }
    return refusals;
  }

  async update(added: string[], removed: string[]): Promise<RefusedPatterns> {
    const refused: RefusedPatterns = new Map();
    if (added.length > 0) await this.#subscribe(added, refused);
    await this.#unsubscribe(removed);
    return refused;
  }

  /** An error need not say which subscription it is about, so after one each half is tried alone. */
  async #subscribe(patterns: string[], refused: RefusedPatterns): Promise<void> {
    const callback = (error: Error | null, message: Nats.Msg): void => {
      if (!error) this.#receive(message);
    };
    const options = { queue: this.#queue, callback };
    const objections: string[] = (this.#objections = []);
    for (const pattern of patterns) {
      this.#subscriptions.set(
        pattern,
        subjectsOf(pattern).map(subject => this.#client.subscribe(this.#prefix + subject, options)),
      );
    }
    await this.#awaitErrors();
    this.#objections = undefined;
    if (objections.length === 0) return;

    await this.#unsubscribe(patterns);
    if (patterns.length === 1) return void refused.set(patterns[0]!, objections[0]!);
    const half = patterns.length >> 1;
    await this.#subscribe(patterns.slice(0, half), refused);
    await this.#subscribe(patterns.slice(half), refused);
  }

  async #unsubscribe(patterns: string[]): Promise<void> {
    const ending = patterns.flatMap(pattern => {
      const subscriptions = this.#subscriptions.get(pattern) ?? [];
      this.#subscriptions.delete(pattern);
      return subscriptions.filter(subscription => !subscription.isClosed());
    });
    // Drained, because a message on its way to one of these may be the only copy for a pattern that stays.
    await Promise.all(ending.map(subscription => subscription.drain()));
  }

  sync(): Promise<void> {
    return this.#client.flush();
  }

  close(): void {
    this.#isClosed = true;
    if (this.#client) void this.#client.close();
    else this.#socket?.destroy();
  }
}
