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
  /** Set while messages are queued. It resolves once they are on the connection, ahead of any later command. */
  unsent: Promise<void> | undefined;
  readonly #user: StorageUser;
  readonly #channel: string;
  readonly #connection: () => Connection | undefined;
  readonly #queues = new Map<string, Buffer[]>();
  readonly #deaf = new Set<string>();
  readonly #inbox: { batch: Batch; size: number }[] = [];
  /** One round is under way at a time, so that what comes back unheard is still in order. */
  #round: Promise<unknown> = Promise.resolve();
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
    return connection.subscribe([this.#channel + this.#user.host, this.#channel + EVERYONE], (bytes, channel) => {
      const batch = decode(bytes);
      const isEcho = batch?.[0] === this.#user.host && channel.endsWith(EVERYONE);
      if (!batch || isEcho || this.#inboxSize > MAX_BACKLOG) return;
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
    if (this.#queuedSize + bytes.length > MAX_BACKLOG && host !== this.#user.host) {
      throw new ClusterError('BACKLOG_FULL', `${MAX_BACKLOG} bytes of messages are waiting to be sent to other hosts`);
    }
    this.#queuedSize += bytes.length;
    if (!this.#queues.get(host)?.push(bytes)) this.#queues.set(host, [bytes]);
    this.unsent ??= this.#round.then(nextTick).then(() => {
      this.unsent = undefined;
      this.#round = Promise.all([...this.#queues.keys()].map(each => this.#publish(each)));
    });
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

  async #publish(host: string): Promise<void> {
    const batches: Buffer[][] = [];
    let size = Infinity;
    for (const message of this.#take(host)) {
      if (size + message.length > BATCH_SIZE) {
        batches.push([]);
        size = 0;
      }
      size += message.length;
      batches.at(-1)!.push(message);
    }
    const unheard = await Promise.all(
      batches.map(async messages => {
        const bytes = serialize([this.#user.host, this.position, messages] satisfies Batch);
        const publishing = this.#connection()?.send<number>(['SPUBLISH', this.#channel + host, bytes]);
        // After a failure it may have arrived, and delivery is at most once.
        return (await publishing?.catch(() => 1)) ? [] : messages;
      }),
    );
    const returned = unheard.flat();
    if (returned.length === 0 || host === EVERYONE) return;
    this.#deaf.add(host);
    setTimeout(() => this.#deaf.delete(host), DEAF_FOR).unref();
    for (const message of returned.concat(this.#take(host))) this.#user.relayed(deserialize(message));
  }

  #take(host: string): Buffer[] {
    const messages = this.#queues.get(host) ?? [];
    this.#queues.delete(host);
    for (const { length } of messages) this.#queuedSize -= length;
    return messages;
  }
}

function nextTick(): Promise<void> {
  return new Promise(resolve => process.nextTick(resolve));
}

/** Undefined for anything else that is published on the channel, such as the probe of `isListening`. */
function decode(bytes: Buffer): Batch | undefined {
  try {
    return deserialize(bytes) as Batch;
  } catch {
    return undefined;
  }
}
