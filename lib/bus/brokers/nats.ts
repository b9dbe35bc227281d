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
import { subjectOf, subjectsOf, topicOf } from './nats_subject.js';

/** The driver's queue of outgoing bytes, which its types leave out. */
type Client = Nats.NatsConnection & { protocol: { sendCommand(bytes: Uint8Array): void } };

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
    void this.#watchDenials();
  }

  async #watchDenials(): Promise<void> {
    for await (const status of this.#client.status()) {
      if (status.type !== 'error' || !(status.error instanceof this.#driver.PermissionViolationError)) continue;
      const { operation, subject, message } = status.error;
      if (operation === 'publish') for (const denied of this.#denials) denied.set(subject, message);
    }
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
    await this.#client.flush();
    // Denials precede the answer on the wire, but the driver's iterator hands them over later.
    await nextTurn();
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
    for (const pattern of added) {
      const callback = (error: Error | null, message: Nats.Msg): void => {
        if (error) refused.set(pattern, error.message);
        else this.#receive(message);
      };
      const options = { queue: this.#queue, callback };
      this.#subscriptions.set(
        pattern,
        subjectsOf(pattern).map(subject => this.#client.subscribe(this.#prefix + subject, options)),
      );
    }
    if (added.length > 0) await this.#client.flush();

    const ending = [...removed, ...refused.keys()].flatMap(pattern => {
      const subscriptions = this.#subscriptions.get(pattern) ?? [];
      this.#subscriptions.delete(pattern);
      return subscriptions.filter(subscription => !subscription.isClosed());
    });
    // Drained, because a message on its way to one of these may be the only copy for a pattern that stays.
    await Promise.all(ending.map(subscription => subscription.drain()));
    return refused;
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
