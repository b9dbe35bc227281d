import { randomUUID } from 'node:crypto';
import { channel } from 'node:diagnostics_channel';
import type { Socket } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type * as Nats from '@nats-io/transport-node';
import { requirePeer } from '../../optional.js';
import { hostAndPort, tlsOptions } from '../../redis_url.js';
import type { BrokerAddress } from '../address.js';
import { tooLarge } from '../payload.js';
import type { Connection, Messages, Refusal, RefusedPatterns, Sink } from './connection.js';
import { subjectOf, subjectsOf, topicOf } from './nats_subject.js';

/** Marks a payload as JSON. One without it is a string. */
const HEADER = 'Baton';
const HEADERS = `NATS/1.0\r\n${HEADER}: json\r\n\r\n`;

/** The string that a JSON text stands for, if it is one that UTF-8 can carry. */
function rawString(text: string): string | undefined {
  if (!text.startsWith('"')) return undefined;
  const value = JSON.parse(text) as string;
  return value.isWellFormed() ? value : undefined;
}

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
  readonly #asJson = { headers: this.#driver.headers() };
  #client!: Nats.NatsConnection;
  #socket: Socket | undefined;
  #isClosed = false;

  constructor(address: BrokerAddress, sink: Sink) {
    this.#address = address;
    this.#sink = sink;
    this.#prefix = address.path && `${address.path}.`;
    this.#asJson.headers.set(HEADER, 'json');
    // The driver would encode the same headers for each message.
    const encoded = Buffer.from(HEADERS);
    Object.assign(this.#asJson.headers, { encode: () => encoded });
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
    this.#client = await this.#driver.connect({
      servers: hostAndPort(this.#address),
      ...(password ? { user: username, pass: password } : { token: username }),
      tls: tlsOptions(this.#address),
      name: 'cluster-baton',
      reconnect: false,
      resolve: false,
      noAsyncTraces: true,
    });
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
    const { buffer, byteOffset, length } = message.data;
    const text = Buffer.from(buffer, byteOffset, length).toString();
    const topic = topicOf(message.subject.slice(this.#prefix.length));
    this.#sink.message(topic, message.headers?.get(HEADER) === 'json' ? text : JSON.stringify(text));
  }

  async publish(messages: Messages): Promise<Refusal[]> {
    const refusals: Refusal[] = [];
    const subjects = new Map<string, string>();
    const limit = this.#client.info!.max_payload;
    for (let index = 0; index < messages.length; index += 2) {
      const raw = rawString(messages[index + 1]!);
      const payload = Buffer.from(raw ?? messages[index + 1]!);
      const bytes = payload.length + (raw === undefined ? HEADERS.length : 0);
      if (bytes > limit) {
        refusals.push({ index, code: 'MESSAGE_TOO_LARGE', reason: tooLarge(bytes, limit, "NATS's max_payload") });
      } else {
        const topic = messages[index]!;
        let subject = subjects.get(topic);
        if (!subject) subjects.set(topic, (subject = this.#prefix + subjectOf(topic)));
        this.#client.publish(subject, payload, raw === undefined ? this.#asJson : undefined);
      }
    }

    const denied = new Map<string, string>();
    this.#denials.add(denied);
    await this.#client.flush();
    // Denials precede the answer on the wire, but the driver's iterator hands them over later.
    await nextTurn();
    this.#denials.delete(denied);
    for (let index = 0; denied.size > 0 && index < messages.length; index += 2) {
      const reason = denied.get(this.#prefix + subjectOf(messages[index]!));
      if (reason) refusals.push({ index, code: 'BROKER_REFUSED', reason });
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
