import type { Socket } from 'node:net';
import { countdown } from '../time.js';
import { Connection } from '../transport/connection.js';

/** The most sockets that may be waiting to prove themselves; one more turns the oldest away. */
const MAX_STRANGERS = 1024;
/** How long one that is turned away gets to read why. */
const FAREWELL = 1000;

/** The sockets of one listener that do not belong to a channel yet. */
export class Doorway {
  /** Those that have not proved themselves, each with what cancels its deadline. */
  readonly #strangers = new Map<Connection, () => void>();
  readonly #all = new Set<Connection>();

  enter(socket: Socket, deadline: number): Connection {
    const connection = new Connection(socket);
    const [oldest] = this.#strangers.size < MAX_STRANGERS ? [] : this.#strangers.keys();
    if (oldest) this.#turnAway(oldest);
    this.#all.add(connection);
    this.#strangers.set(
      connection,
      countdown(deadline, () => this.#turnAway(connection)),
    );
    void connection.closed.then(() => this.leave(connection));
    return connection;
  }

  trust(connection: Connection): void {
    this.#strangers.get(connection)?.();
    this.#strangers.delete(connection);
  }

  /** It has closed, or a channel has taken it. */
  leave(connection: Connection): void {
    this.trust(connection);
    this.#all.delete(connection);
  }

  /** It has had its answer. */
  dismiss(connection: Connection): void {
    void connection.end(FAREWELL);
  }

  close(): void {
    for (const connection of this.#all) this.#turnAway(connection);
  }

  #turnAway(connection: Connection): void {
    this.leave(connection);
    connection.sendPacket({ json: { type: 'busy' } });
    connection.destroy();
  }
}
