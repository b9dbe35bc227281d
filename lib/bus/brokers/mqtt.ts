import { randomBytes } from 'node:crypto';
import type { Socket } from 'node:net';
import type * as Mqtt from 'mqtt';
import { codeOf } from '../../errors.js';
import { requirePeer } from '../../optional.js';
import { tlsOptions } from '../../redis_url.js';
import type { BrokerAddress } from '../address.js';
import { readPayloads } from '../parcel.js';
import type { Parcel } from '../parcel.js';
import { tooLarge } from '../payload.js';
import type { Connection, Refusal, RefusedPatterns, Sink } from './connection.js';
import { Filters } from './filters.js';
import type { Filter } from './filters.js';
import { packetBytes, plainPackets } from './mqtt_packets.js';
import type { Outgoing } from './mqtt_packets.js';

/** The largest variable-length integer: the bound on a packet's size and on a subscription identifier. */
const MAX_VARINT = 268_435_455;
/** The CONNACK codes for an unsupported protocol version, in 3.1.1 and in 5. */
const WRONG_VERSION: unknown[] = [1, 132];
/** Mosquitto answers a payload past its `message_size_limit` with a code that makes the driver hang up. */
const UNKNOWN_REFUSAL = /Invalid puback reason code/i;
/** The most topics remembered as accepted, and the most messages that await an acknowledgement. */
const MAX_ACCEPTED = 10_000;
const MAX_WINDOW = 1000;
/** Names that a broker keeps for itself. It drops what is published there without a word. */
const BROKERS_OWN = /^\$(SYS|share)(\/|$)/;

const identifierOf = (filter: Filter): number => (filter.id % MAX_VARINT) + 1;

function explained(error: Error): Error {
  return UNKNOWN_REFUSAL.test(error.message)
    ? new Error("a payload was refused; see the broker's message_size_limit")
    : error;
}

/** Speaks MQTT 5, or 3.1.1 to a broker that knows no better. */
export class MqttConnection implements Connection {
  readonly #driver = requirePeer<typeof Mqtt>('mqtt', 'a bus on MQTT');
  readonly #address: BrokerAddress;
  readonly #sink: Sink;
  readonly #prefix: string;
  readonly #id = `baton${randomBytes(9).toString('hex')}`;
  readonly #ended = new WeakSet<Filter>();
  readonly #filters = new Filters({
    subscribe: filter => this.#subscribe(filter),
    unsubscribe: filter => this.#unsubscribe(this.#prefix + filter.pattern, () => this.#ended.add(filter)),
    isLive: filter => !this.#ended.has(filter),
  });
  #client!: Mqtt.MqttClient;
  #isVersion5 = true;
  #hasIdentifiers = false;
  #maxPacket = MAX_VARINT;
  /** How many QoS 1 messages may be in flight; 0 if acknowledgements would not tell of a refusal. */
  #window = 0;
  /** The names that the broker has accepted a message for, and the largest payload among those. */
  readonly #accepted = new Set<string>();
  #acceptedBytes = 0;
  /** The last batch sent with acknowledgements, until it has them all. */
  #careful: Promise<void> | undefined;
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
    if (this.#isVersion5 && properties?.maximumQoS !== 0)
      this.#window = Math.min(properties?.receiveMaximum ?? Infinity, MAX_WINDOW);
    this.#client
      .on('message', (name, payload, packet) => this.#receive(name, payload, packet))
      .on('error', error => this.#sink.lost(explained(error)))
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
      const owner = this.#filters.owner(topic);
      const id = owner ? identifierOf(owner) : 0;
      if (Array.isArray(ids) ? !ids.includes(id) : ids !== id) return;
    }
    this.#sink.message(topic, payload);
  }

  async #reply<Result>(request: Promise<Result>): Promise<Result> {
    this.#awaitedReplies++;
    try {
      return await request;
    } finally {
      this.#awaitedReplies--;
    }
  }

  async #subscribe(filter: Filter): Promise<string | undefined> {
    const name = this.#prefix + filter.pattern;
    if (name.startsWith('$share/')) return 'MQTT keeps $share for shared subscriptions';
    const properties = this.#hasIdentifiers ? { subscriptionIdentifier: identifierOf(filter) } : undefined;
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

  /**
   * At QoS 0 a broker drops without a word what its access rules or its payload limit forbid. So a batch goes at
   * QoS 1 if it holds a topic or a size that the broker has yet to accept.
   */
  async publish(parcel: Parcel): Promise<Refusal[]> {
    const refusals: Refusal[] = [];
    const batch: Outgoing[] = [];
    let isProven = !this.#careful;
    readPayloads(parcel, (topic, payload, index) => {
      const name = this.#prefix + topic;
      const message = { index, name, payload, nameBytes: Buffer.byteLength(name) };
      if (packetBytes(message) > this.#maxPacket) {
        const reason = tooLarge(packetBytes(message), this.#maxPacket, "the MQTT broker's maximum packet size");
        refusals.push({ index, code: 'MESSAGE_TOO_LARGE', reason });
      } else if (BROKERS_OWN.test(name)) {
        refusals.push({ index, code: 'BROKER_REFUSED', reason: 'an MQTT broker keeps $SYS and $share for itself' });
      } else {
        batch.push(message);
        isProven &&= payload.length <= this.#acceptedBytes && this.#accepted.has(name);
      }
    });
    if (isProven || this.#window === 0) {
      (this.#client.stream as Socket).write(plainPackets(batch, this.#isVersion5));
      await this.sync();
    } else {
      const careful = Promise.resolve(this.#careful).then(() => this.#publishCarefully(batch, refusals));
      await (this.#careful = careful);
      if (this.#careful === careful) this.#careful = undefined;
    }
    return refusals;
  }

  async #publishCarefully(batch: Outgoing[], refusals: Refusal[]): Promise<void> {
    const rest = batch.values();
    const lane = async (): Promise<void> => {
      for (const { index, name, payload } of rest) {
        try {
          await this.#reply(this.#client.publishAsync(name, payload, { qos: 1 }));
          if (this.#accepted.size >= MAX_ACCEPTED) this.#accepted.clear();
          this.#accepted.add(name);
          this.#acceptedBytes = Math.max(this.#acceptedBytes, payload.length);
        } catch (error) {
          if (!(error instanceof this.#driver.ErrorWithReasonCode)) throw error;
          refusals.push({ index, code: 'BROKER_REFUSED', reason: error.message });
        }
      }
    };
    await Promise.all(Array.from({ length: Math.min(this.#window, batch.length) }, lane));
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
