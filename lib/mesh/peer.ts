import { EventEmitter } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { ClusterError, messageOf } from '../errors.js';
import { reportError, type Session } from '../state/engine/session.js';
import { badArgument, checkFields, checkName, checkNonce } from './checks.js';
import { Courier } from './courier.js';
import { Inbox } from './inbox.js';
import type { Profile } from './member.js';
import { ReceivedMessage } from './message.js';
import { encodePayload } from './payload.js';
import { Presence } from './presence.js';
import { OwnMetadata } from './profile.js';
import { proxy } from './proxy.js';
import { packQuery } from './query/pack.js';
import type { Metadata, Query } from './query/types.js';
import { QueueClient } from './queues/client.js';
import type {
  ClientInfo,
  DeadLetter,
  MeshEvents,
  Message,
  Operation,
  Outgoing,
  OutgoingJob,
  PresenceEvent,
  ProxyRequest,
  QueueMessage,
  QueueStats,
  SubscribeOptions,
} from './types.js';
import { type Parcel, type Route, Verb } from './wire.js';

const MESSAGE_FIELDS = ['query', 'payload', 'nonce'];
const REQUEST_FIELDS = [...MESSAGE_FIELDS, 'timeout'];

function routeOf(verb: Verb, method: string, message: unknown, fields = MESSAGE_FIELDS): Route {
  const { query, payload, nonce } = checkFields(method, message as Outgoing, fields);
  const packed = packQuery(query);
  return [verb, packed[0], packed[1], encodePayload(payload), checkNonce(nonce), 0];
}

/** One member of a mesh. `Meta` is the type of the peers' metadata, and `Payload` that of the messages it gets. */
export class MeshPeer<Meta = Metadata, Payload = unknown> extends EventEmitter<MeshEvents<Payload>> {
  readonly application: string;
  readonly clientId: string;
  readonly namespace: string;
  readonly #session: Session;
  readonly #courier: Courier;
  readonly #operations: Map<string, Operation>;
  readonly #metadata: OwnMetadata;
  readonly #messages: Inbox<Message>;
  readonly #jobs: Inbox<QueueMessage>;
  readonly #queues: QueueClient;
  #closing: Promise<void> | undefined;

  constructor(session: Session, profile: Profile, operations: Map<string, Operation>, hasStorage: boolean) {
    super({ captureRejections: true });
    this.application = profile.application;
    this.clientId = profile.clientId;
    this.namespace = profile.namespace;
    this.#session = session;
    this.#courier = new Courier(session);
    this.#operations = operations;
    this.#metadata = new OwnMetadata(session, profile);
    const emitter = this as EventEmitter;
    this.#messages = new Inbox(emitter, 'message', (error, message) => this.#failed(error, 'message', message));
    this.#jobs = new Inbox(emitter, 'queueMessage', (error, job) => this.#failed(error, 'queueMessage', job));
    this.#queues = new QueueClient(session, profile, this.#jobs, hasStorage, error => reportError(this, error));
    session.on('stale', stale => this.emit('stale', stale));
    session.on('error', error => reportError(this, error));
    session.handle('parcel', (parcel, sender) => this.#receive(parcel as Parcel, sender!));
  }

  /** As last confirmed, and frozen. */
  get metadata(): Readonly<Partial<Meta>> {
    return this.#metadata.confirmed as Partial<Meta>;
  }

  get isLeader(): boolean {
    return this.#session.isLeader;
  }

  /** Whether there is no leader, or it cannot reach the storage. */
  get stale(): boolean {
    return this.#session.stale;
  }

  /** Replaces the top-level keys given, and removes those given as undefined. In force when it resolves. */
  updateMetadata(changes: { [Key in keyof Meta]?: Meta[Key] | undefined }): Promise<void> {
    return this.#metadata.update(changes);
  }

  /** To one matching peer, at most once. Resolves to false if a droppable message was dropped. */
  async send(message: Outgoing<Meta>): Promise<boolean> {
    return (await this.#courier.send(routeOf(Verb.send, 'send', message))) !== null;
  }

  /** To every matching peer, at most once. Resolves to their number. */
  async broadcast(message: Outgoing<Meta>): Promise<number> {
    return ((await this.#courier.send(routeOf(Verb.broadcast, 'broadcast', message))) ?? 0) as number;
  }

  /** To one matching peer, at most once. Rejects with NO_REPLY after `timeout`, which is 10,000 ms unless given. */
  request<Reply = unknown>(message: Outgoing<Meta> & { timeout?: number }): Promise<Reply> {
    const make = (): Route => routeOf(Verb.send, 'request', message, REQUEST_FIELDS);
    return this.#courier.ask(make, message?.timeout) as Promise<Reply>;
  }

  /** Runs one of the `operations` given to `joinMesh`: in the leader, or if that lacks it, in the oldest peer with it. */
  async dispatch<Result = unknown>(
    name: string,
    payload?: unknown,
    options: { timeout?: number } = {},
  ): Promise<Result> {
    const route: Route = [Verb.dispatch, checkName("an operation's name", name), null, encodePayload(payload), null, 0];
    return (await this.#courier.ask(() => route, checkFields('dispatch', options, ['timeout']).timeout)) as Result;
  }

  /** The peers that a broadcast would reach, oldest first. */
  async findClients(query: Query<Meta> = {}): Promise<ClientInfo<Meta>[]> {
    return JSON.parse(await this.#courier.lookUp(Verb.find, packQuery(query))) as ClientInfo<Meta>[];
  }

  /** Tells the listener who matches now, then who begins to, changes its metadata, or leaves or ceases to match. */
  async watchClients(
    query: Pick<Query<Meta>, 'application' | 'clientId' | 'restricted' | 'ops'>,
    listener: (event: PresenceEvent, client: ClientInfo<Meta>) => void,
  ): Promise<{ close(): void }> {
    const [text] = packQuery(query);
    checkFields("watchClients' query", query, ['application', 'clientId', 'restricted', 'ops']);
    if (typeof listener !== 'function') throw badArgument('watchClients takes a query, then a listener');
    const feed = this.#session.watch('routes', text, new Presence(listener as () => void));
    await feed.ready;
    return { close: () => feed.close() };
  }

  /** An HTTP request from this process to the `address` of one matching peer. */
  async proxy(query: Query<Meta>, request: ProxyRequest): Promise<Response> {
    const packed = packQuery(query);
    return proxy(() => this.#courier.lookUp(Verb.address, packed), request);
  }

  /** Stores a message exactly once, and resolves to its id; or to null if it was droppable and nobody matched. */
  queue(job: OutgoingJob<Meta>): Promise<number | null> {
    return this.#queues.add(job as OutgoingJob<unknown>);
  }

  /** Starts `queueMessage` events, or changes the options. It stands until `queueUnsubscribe` or `close`. */
  queueSubscribe(queue: string, options: SubscribeOptions = {}): Promise<void> {
    return this.#queues.subscribe(queue, options);
  }

  /** Stops deliveries. The messages that this peer holds can still be acknowledged. */
  queueUnsubscribe(queue: string): Promise<void> {
    return this.#queues.unsubscribe(queue);
  }

  /** The queues of this namespace that have a message or a subscriber, by name. */
  queueStats(): Promise<QueueStats[]> {
    return this.#queues.stats();
  }

  /** Deletes the messages that are waiting, and resolves to their number. */
  queuePurge(queue: string): Promise<number> {
    return this.#queues.purge(queue);
  }

  /** In the order of their failing: at most `limit` (100), and fewer once they come to 16 MiB. */
  deadLetters(queue: string, page: { offset?: number; limit?: number } = {}): Promise<DeadLetter<Payload>[]> {
    return this.#queues.deadLetters(queue, page) as Promise<DeadLetter<Payload>[]>;
  }

  /** Gives the dead letters with these ids, or all, a fresh set of attempts. Resolves to their number. */
  retryDeadLetters(queue: string, ids?: readonly number[]): Promise<number> {
    return this.#queues.resolveDead('retry', queue, ids);
  }

  /** Deletes the dead letters with these ids, or all. Resolves to their number. */
  discardDeadLetters(queue: string, ids?: readonly number[]): Promise<number> {
    return this.#queues.resolveDead('discard', queue, ids);
  }

  /** Leaves the mesh. Unacknowledged messages go back to their queues, with no attempt counted. */
  close(): Promise<void> {
    if (this.#closing) return this.#closing;
    this.#messages.clear();
    this.#queues.close();
    // A reply that has just been given needs a turn to be sent.
    return (this.#closing = this.#session.close(nextTurn()));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  override removeAllListeners(...event: Parameters<EventEmitter['removeAllListeners']>): this {
    super.removeAllListeners(...event);
    this.#messages.watchListeners();
    this.#jobs.watchListeners();
    return this;
  }

  override [EventEmitter.captureRejectionSymbol](error: Error, event: unknown, ...[subject]: unknown[]): void {
    this.#failed(error, event, subject);
  }

  #receive([application, clientId, items]: Parcel, sender: string): void {
    const from = Object.freeze({ application, clientId });
    for (const item of items) {
      const message = new ReceivedMessage(item, from, sender, this.#session.mailroom);
      if (item[0] === Verb.dispatch) void this.#operate(item[2]!, message);
      else if (!this.#messages.put(message, item[1].length) && message.expectsReply) {
        message.fail(
          new ClusterError('NO_HANDLER', `${this.application}/${this.clientId} does not listen for messages`),
        );
      }
    }
  }

  async #operate(name: string, message: Message): Promise<void> {
    try {
      message.reply(await this.#operations.get(name)!(message.payload, message.from));
    } catch (error) {
      message.fail(error);
    }
  }

  /** A listener's failure goes to whoever waits for its outcome. If nobody does, it is reported here. */
  #failed(error: unknown, event: unknown, subject: unknown): void {
    if (event === 'message' && (subject as Message).fail(error)) return;
    if (event === 'queueMessage') void (subject as QueueMessage).nack({ reason: messageOf(error) });
    if (event === 'error') process.emitWarning(messageOf(error));
    else reportError(this, error);
  }
}
