import { EventEmitter } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { ClusterError, messageOf } from '../errors.js';
import { reportError, type Session } from '../state/engine/session.js';
import { badArgument, checkFields, checkName, checkNonce } from './checks.js';
import { Inbox } from './inbox.js';
import type { Profile } from './member.js';
import { type Asker, ReceivedMessage } from './message.js';
import { type Body, decodePayload, encodePayload } from './payload.js';
import { Presence } from './presence.js';
import { OwnMetadata } from './profile.js';
import { proxy } from './proxy.js';
import { packQuery } from './query/parse.js';
import type { Metadata, Query } from './query/types.js';
import { QueueClient } from './queues/client.js';
import type { Envelope, Route, Verb } from './routes.js';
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

const MESSAGE_FIELDS = ['query', 'payload', 'nonce'];
const REQUEST_FIELDS = [...MESSAGE_FIELDS, 'timeout'];
const REPLY_TIMEOUT = 10_000;

function routeOf(verb: Verb, { query, payload, nonce }: Outgoing<unknown>): Route {
  const [text, key] = packQuery(query);
  return [verb, text, key, encodePayload(payload), checkNonce(nonce)];
}

/** One member of a mesh. `Meta` is the type of the peers' metadata, and `Payload` that of the messages it gets. */
export class MeshPeer<Meta = Metadata, Payload = unknown> extends EventEmitter<MeshEvents<Payload>> {
  readonly application: string;
  readonly clientId: string;
  readonly namespace: string;
  readonly #session: Session;
  readonly #metadata: OwnMetadata;
  readonly #messages: Inbox<Message>;
  readonly #queues: QueueClient;
  #closing: Promise<void> | undefined;

  constructor(session: Session, profile: Profile, operations: Map<string, Operation>, hasStorage: boolean) {
    super({ captureRejections: true });
    this.application = profile.application;
    this.clientId = profile.clientId;
    this.namespace = profile.namespace;
    this.#session = session;
    this.#metadata = new OwnMetadata(session, profile);
    const emitter = this as EventEmitter;
    this.#messages = new Inbox(emitter, 'message', (error, message) => this.#failed(error, 'message', message));
    const jobs = new Inbox<QueueMessage>(emitter, 'queueMessage', (error, job) =>
      this.#failed(error, 'queueMessage', job),
    );
    this.#queues = new QueueClient(session, profile, jobs, hasStorage, error => reportError(this, error));
    session.on('stale', stale => this.emit('stale', stale));
    session.on('error', error => reportError(this, error));
    session.handle('message', (envelope, _from, expectsReply) => {
      if (!expectsReply) return this.#receive(envelope as Envelope);
      return new Promise<Body>((resolve, reject) => this.#receive(envelope as Envelope, { resolve, reject }));
    });
    session.handle('operation', async envelope => {
      const [application, clientId, body, name] = envelope as Envelope;
      return encodePayload(await operations.get(name!)!(decodePayload(body), { application, clientId }));
    });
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
    return (
      (await this.#route(routeOf('send', checkFields('send', message as Outgoing<unknown>, MESSAGE_FIELDS)))) !==
      undefined
    );
  }

  /** To every matching peer, at most once. Resolves to their number. */
  async broadcast(message: Outgoing<Meta>): Promise<number> {
    const route = routeOf('broadcast', checkFields('broadcast', message as Outgoing<unknown>, MESSAGE_FIELDS));
    return (await this.#route(route)) as number;
  }

  /** To one matching peer, at most once. Rejects with NO_REPLY after `timeout`, which is 10,000 ms unless given. */
  async request<Reply = unknown>(message: Outgoing<Meta> & { timeout?: number }): Promise<Reply> {
    const route = routeOf('send', checkFields('request', message as Outgoing<unknown>, REQUEST_FIELDS));
    return decodePayload(await this.#ask(route, message.timeout)) as Reply;
  }

  /** Runs one of the `operations` given to `joinMesh`: in the leader, or if that lacks it, in the oldest peer with it. */
  async dispatch<Result = unknown>(
    name: string,
    payload?: unknown,
    options: { timeout?: number } = {},
  ): Promise<Result> {
    const route: Route = ['dispatch', checkName("an operation's name", name), null, encodePayload(payload), null];
    return decodePayload(await this.#ask(route, checkFields('dispatch', options, ['timeout']).timeout)) as Result;
  }

  /** The peers that a broadcast would reach, oldest first. */
  async findClients(query: Query<Meta> = {}): Promise<ClientInfo<Meta>[]> {
    const found = await this.#session.call('routes', ['find', ...packQuery(query)], {
      ordered: true,
      repeatable: true,
    });
    return JSON.parse(found as string) as ClientInfo<Meta>[];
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
    const route: Route = ['address', ...packQuery(query)];
    return proxy(() => this.#session.call('routes', route, { repeatable: true }) as Promise<string>, request);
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

  override [EventEmitter.captureRejectionSymbol](error: Error, event: unknown, ...[subject]: unknown[]): void {
    this.#failed(error, event, subject);
  }

  #route(route: Route): Promise<unknown> {
    return this.#session.call('routes', route, { size: route[1].length + route[3]!.length });
  }

  #ask(route: Route, timeout = REPLY_TIMEOUT): Promise<Body> {
    return this.#session.ask(timeout, ticket => {
      route[5] = ticket;
      return this.#route(route) as Promise<string>;
    }) as Promise<Body>;
  }

  #receive(envelope: Envelope, asker?: Asker): void {
    const message = new ReceivedMessage(envelope, asker);
    if (this.#messages.put(message, envelope[2].length) || !asker) return;
    message.fail(new ClusterError('NO_HANDLER', `${this.application}/${this.clientId} does not listen for messages`));
  }

  /** A listener's failure goes to whoever waits for its outcome. If nobody does, it is reported here. */
  #failed(error: unknown, event: unknown, subject: unknown): void {
    if (event === 'message' && (subject as Message).fail(error)) return;
    if (event === 'queueMessage') void (subject as QueueMessage).nack({ reason: messageOf(error) });
    if (event === 'error') process.emitWarning(messageOf(error));
    else reportError(this, error);
  }
}
