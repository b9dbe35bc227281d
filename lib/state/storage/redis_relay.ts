import { deserialize, serialize } from 'node:v8';
import { ClusterError } from '../../errors.js';
import type { Connection } from '../../redis/connection.js';
import type { StorageUser } from './storage.js';

/** By default, Redis drops a subscriber that is sent 32 MiB at once. */
const MAX_MESSAGE_SIZE = 20 * 2 ** 20;
const MAX_BACKLOG = 64 * 2 ** 20;
const BATCH_SIZE = 2 ** 20;
/** How long a host that was not listening is left alone. */
const DEAF_FOR = 500;
const EVERYONE = 'all';

/** `position` is how far its sender had read the log. */
type Batch = [sender: string, position: number, messages: Buffer[]];

/** What leaders tell each other without storing it, over sharded pub/sub. */
export class Relay {
  /** How far this leader has read the log. */
  position = 0;
  readonly #user: StorageUser;
  readonly #channel: string;
  readonly #connection: () => Connection | undefined;
  /** A queue exists while its host has a batch under way. One at a time, so that what comes back is still in order. */
  readonly #queues = new Map<string, Buffer[]>();
  readonly #flushing = new Set<Promise<void>>();
  readonly #deaf = new Set<string>();
  readonly #inbox: { batch: Batch; size: number }[] = [];
  #queuedSize = 0;
  #inboxSize = 0;
  #applied = -1;

  /** A host's channel is `channel` followed by its id. */
  constructor(user: StorageUser, channel: string, connection: () => Connection | undefined) {
    this.#user = user;
    this.#channel = channel;
    this.#connection = connection;
  }

  listen(connection: Connection): Promise<void> {
    return connection.subscribe([this.#channel + this.#user.host, this.#channel + EVERYONE], bytes => {
      const batch = decode(bytes);
      if (!batch || batch[0] === this.#user.host || this.#inboxSize > MAX_BACKLOG) return;
      this.#inboxSize += bytes.length;
      this.#inbox.push({ batch, size: bytes.length });
      this.deliver(this.#applied);
    });
  }

  async isListening(connection: Connection, host: string): Promise<boolean> {
    return (await connection.send<number>(['SPUBLISH', this.#channel + host, ''])) > 0;
  }

  hears(host: string): boolean {
    return this.#connection() !== undefined && !this.#deaf.has(host);
  }

  send(message: unknown, host = EVERYONE): void {
    const bytes = serialize(message);
    if (bytes.length > MAX_MESSAGE_SIZE) {
      throw new ClusterError(
        'TOO_LARGE',
        `a message of ${bytes.length} bytes is over the limit of ${MAX_MESSAGE_SIZE} between hosts`,
      );
    }
    if (this.#queuedSize + bytes.length > MAX_BACKLOG) {
      throw new ClusterError('BACKLOG_FULL', `${MAX_BACKLOG} bytes of messages are waiting to be sent to other hosts`);
    }
    this.#queuedSize += bytes.length;
    if (this.#queues.get(host)?.push(bytes)) return;
    this.#queues.set(host, [bytes]);
    const flushing = new Promise(resolve => process.nextTick(resolve)).then(() => this.#flush(host));
    this.#flushing.add(flushing);
    void flushing.then(() => this.#flushing.delete(flushing));
  }

  /** Resolves once all that is queued now has gone. */
  sent(): Promise<unknown> {
    return Promise.all(this.#flushing);
  }

  /** A message waits until this host has applied all that its sender had, so it never comes before its cause. */
  deliver(applied: number): void {
    this.#applied = applied;
    while (this.#inbox[0] && this.#inbox[0].batch[1] <= applied) {
      const { batch, size } = this.#inbox.shift()!;
      this.#inboxSize -= size;
      for (const message of batch[2]) this.#user.relayed(deserialize(message));
    }
  }

  async #flush(host: string): Promise<void> {
    const queue = this.#queues.get(host)!;
    let returned: Buffer[] = [];
    while (queue.length > 0) {
      let size = 0;
      const messages = this.#take(
        queue,
        queue.findIndex(({ length }) => (size += length) >= BATCH_SIZE) + 1 || Infinity,
      );
      const bytes = serialize([this.#user.host, this.position, messages] satisfies Batch);
      // After a failure, it may have arrived, and delivery is at most once.
      const receivers = await this.#connection()
        ?.send<number>(['SPUBLISH', this.#channel + host, bytes])
        .catch(() => 1);
      if (!receivers && host !== EVERYONE) returned = messages.concat(this.#take(queue, Infinity));
    }
    this.#queues.delete(host);
    if (returned.length === 0) return;
    this.#deaf.add(host);
    setTimeout(() => this.#deaf.delete(host), DEAF_FOR).unref();
    for (const message of returned) this.#user.relayed(deserialize(message));
  }

  #take(queue: Buffer[], count: number): Buffer[] {
    const messages = queue.splice(0, count);
    for (const { length } of messages) this.#queuedSize -= length;
    return messages;
  }
}

/** Undefined for anything else that is published on the channel, such as the probe of `isListening`. */
function decode(bytes: Buffer): Batch | undefined {
  try {
    return deserialize(bytes) as Batch;
  } catch {
    return undefined;
  }
}
