import { randomBytes } from 'node:crypto';
import type { Socket } from 'node:net';
import type * as Mqtt from 'mqtt';
import { codeOf } from '../../errors.js';
import { requirePeer } from '../../optional.js';
import { tlsOptions } from '../../redis_url.js';
import type { BrokerAddress } from '../address.js';
import { tooLarge } from '../payload.js';
import type { Connection, Messages, Refusal, RefusedPatterns, Sink } from './connection.js';
import { Filters } from './filters.js';
import type { Filter } from './filters.js';

/** The largest variable-length integer: the bound on a packet's size and on a subscription identifier. */
const MAX_VARINT = 268_435_455;
/** The CONNACK codes for an unsupported protocol version, in 3.1.1 and in 5. */
const WRONG_VERSION: unknown[] = [1, 132];
/** Names that a broker keeps for itself. It drops what is published there without a word. */
const BROKERS_OWN = /^\$(SYS|share)(\/|$)/;

const varintBytes = (value: number): number => (value < 2 ** 7 ? 1 : value < 2 ** 14 ? 2 : value < 2 ** 21 ? 3 : 4);

/** Speaks MQTT 5, or 3.1.1 to a broker that knows no better. */
export class MqttConnection implements Connection {
  readonly #driver = requirePeer<typeof Mqtt>('mqtt', 'a bus on MQTT');
  readonly #address: BrokerAddress;
  readonly #sink: Sink;
  readonly #prefix: string;
  readonly #id = `baton${randomBytes(9).toString('hex')}`;
  readonly #filters = new Filters<number>({
    labelOf: (_, id) => (id % MAX_VARINT) + 1,
    subscribe: filter => this.#subscribe(filter),
    unsubscribe: (filter, onAnswer) => this.#unsubscribe(this.#prefix + filter.pattern, onAnswer),
  });
  #client!: Mqtt.MqttClient;
  #isVersion5 = true;
  #hasIdentifiers = false;
  #maxPacket = MAX_VARINT;
  #awaitedReplies = 0;
  #isClosed = false;

  constructor(address: BrokerAddress, sink: Sink) {
    this.#address = address;
    this.#sink = sink;
    this.#prefix = address.path && `${address.path}/`;
  }

  async open(): Promise<void> {
    const { properties } = await this.#connect().catch(error => {
      if (this.#isClosed || !WRONG_VERSION.includes(codeOf(error))) throw error;
      this.#client.end(true);
      this.#isVersion5 = false;
      return this.#connect();
    });
    this.#hasIdentifiers = this.#isVersion5 && properties?.subscriptionIdentifiersAvailable !== false;
    this.#maxPacket = properties?.maximumPacketSize ?? MAX_VARINT;
    this.#client
      .on('message', (name, payload, packet) => this.#receive(name, payload, packet))
      .on('error', error => this.#sink.lost(error))
      .on('close', () => this.#sink.lost(new Error('the broker hung up')));
    (this.#client.stream as Socket).setNoDelay(true).on('data', () => setImmediate(() => this.#nudge()));
  }

  #connect(): Promise<Mqtt.IConnackPacket> {
    const { host, port, username, password } = this.#address;
    const tls = tlsOptions(this.#address);
    this.#client = this.#driver.connect({
      ...tls,
      protocol: tls ? 'mqtts' : 'mqtt',
      host,
      port,
      username,
      password,
      protocolVersion: this.#isVersion5 ? 5 : 4,
      clientId: this.#id,
      reconnectPeriod: 0,
      resubscribe: false,
      writeCache: false,
      log: () => {},
    });
    return new Promise((resolve, reject) => {
      this.#client
        .once('connect', resolve)
        .on('error', reject)
        .once('close', () => reject(new Error('the broker hung up')));
    });
  }

  /**
   * Mosquitto leaves Nagle's algorithm on, so a reply that follows a message waits for our TCP acknowledgement, which
   * the kernel delays by 40 ms unless there is something to send with it.
   */
  #nudge(): void {
    if (this.#awaitedReplies > 0 && this.#client.connected) this.#client.sendPing();
  }

  #receive(name: string, payload: Buffer, packet: Mqtt.IPublishPacket): void {
    if (packet.retain || !name.startsWith(this.#prefix)) return;
    const topic = name.slice(this.#prefix.length);
    const ids = packet.properties?.subscriptionIdentifier;
    if (ids !== undefined) {
      const id = this.#filters.owner(topic)?.label ?? 0;
      if (Array.isArray(ids) ? !ids.includes(id) : ids !== id) return;
    }
    this.#sink.message(topic, payload.toString());
  }

  async #reply<Result>(request: Promise<Result>): Promise<Result> {
    this.#awaitedReplies++;
    try {
      return await request;
    } finally {
      this.#awaitedReplies--;
    }
  }

  async #subscribe(filter: Filter<number>): Promise<string | undefined> {
    const name = this.#prefix + filter.pattern;
    if (name.startsWith('$share/')) return 'MQTT keeps $share for shared subscriptions';
    const properties = this.#hasIdentifiers ? { subscriptionIdentifier: filter.label } : undefined;
    try {
      await this.#reply(this.#client.subscribeAsync(name, { qos: 0, rh: 2, properties }));
      return undefined;
    } catch (error) {
      if (error instanceof this.#driver.ErrorWithSubackPacket && error.packet) return error.message;
      throw error;
    }
  }

  /** Any answer will do, a refusal too. `onAnswer` runs before the next incoming packet is handled. */
  #unsubscribe(name: string, onAnswer?: () => void): Promise<void> {
    return this.#reply(
      new Promise((resolve, reject) => {
        this.#client.unsubscribe(name, (error, packet) => {
          onAnswer?.();
          if (packet) resolve();
          else reject(error);
        });
      }),
    );
  }

  /** Writes the batch's QoS 0 packets as one buffer: the driver would make six stream writes for each. */
  async publish(messages: Messages): Promise<Refusal[]> {
    const refusals: Refusal[] = [];
    const propertyBytes = this.#isVersion5 ? 1 : 0;
    let room = 0;
    for (const text of messages) room += Buffer.byteLength(text) + this.#prefix.length + 4;
    const packets = Buffer.allocUnsafe(room);
    let end = 0;
    for (let index = 0; index < messages.length; index += 2) {
      const name = this.#prefix + messages[index]!;
      const text = messages[index + 1]!;
      const nameBytes = Buffer.byteLength(name);
      let length = 2 + nameBytes + propertyBytes + Buffer.byteLength(text);
      const bytes = 1 + varintBytes(length) + length;
      if (bytes > this.#maxPacket) {
        const reason = tooLarge(bytes, this.#maxPacket, "the MQTT broker's maximum packet size");
        refusals.push({ index, code: 'MESSAGE_TOO_LARGE', reason });
      } else if (BROKERS_OWN.test(name)) {
        refusals.push({ index, code: 'BROKER_REFUSED', reason: 'an MQTT broker keeps $SYS and $share for itself' });
      } else {
        packets[end++] = 0x30;
        for (; length > 127; length >>= 7) packets[end++] = (length & 127) | 128;
        packets[end++] = length;
        end = packets.writeUInt16BE(nameBytes, end);
        end += packets.write(name, end);
        if (propertyBytes) packets[end++] = 0;
        end += packets.write(text, end);
      }
    }
    (this.#client.stream as Socket).write(packets.subarray(0, end));
    await this.sync();
    return refusals;
  }

  async update(added: string[], removed: string[]): Promise<RefusedPatterns> {
    if (this.#hasIdentifiers) return this.#filters.update(added, removed);
    // Copies cannot be told apart without identifiers, so take everything through filters that cannot overlap.
    const rootOf = (pattern: string): string =>
      !this.#prefix && pattern.startsWith('$') ? `${pattern.split('/')[0]}/#` : '#';
    const refused = await this.#filters.update(added.map(rootOf), []);
    return new Map(
      added.flatMap(pattern => {
        const reason = refused.get(rootOf(pattern));
        return reason === undefined ? [] : [[pattern, reason] as const];
      }),
    );
  }

  /** QoS 0 has no acknowledgement, but a broker answers an UNSUBSCRIBE, even an idle one, after what came before it. */
  sync(): Promise<void> {
    return this.#unsubscribe(this.#prefix + this.#id);
  }

  close(): void {
    this.#isClosed = true;
    this.#client?.end(true);
  }
}
