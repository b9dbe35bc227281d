import type { Duplex } from 'node:stream';

declare const framed: unique symbol;
/** A whole WebSocket text frame, one character to a byte. Made once, it can go to any number of clients. */
export type Frame = string & { [framed]: true };

export function toFrame(text: string): Frame {
  const size = Buffer.byteLength(text);
  const bytes = size === text.length ? text : Buffer.from(text).toString('latin1');
  const { fromCharCode } = String;
  if (size < 126) return (fromCharCode(0x81, size) + bytes) as Frame;
  const low = fromCharCode((size >>> 8) & 255, size & 255);
  const high = size < 2 ** 16 ? '\x7e' : fromCharCode(127, 0, 0, 0, 0, size >>> 24, (size >>> 16) & 255);
  return `\x81${high}${low}${bytes}` as Frame;
}

export function jsonFrame(value: object): Frame {
  return toFrame(JSON.stringify(value));
}

export interface OutputUser {
  isOpen(): boolean;
  overflowed(): void;
}

/**
 * Gathers a turn's frames into one write, where `ws` would frame and write each for each client. The two can share the
 * socket because, with compression off, both write whole frames at once.
 */
export class Output {
  static #due: Output[] = [];
  readonly #socket: Duplex;
  readonly #backlog: number;
  readonly #user: OutputUser;
  #gathered = '';
  /** The bytes that do not count as backlog, among those gathered and among those in the socket. */
  #gatheredExempt = 0;
  #exempt = 0;

  constructor(socket: Duplex, backlog: number, user: OutputUser) {
    this.#socket = socket;
    this.#backlog = backlog;
    this.#user = user;
  }

  /** Whether the client should read what it has before it asks for more. The socket's 'drain' follows. */
  get isCongested(): boolean {
    return this.#socket.writableNeedDrain && this.#socket.writableLength > this.#backlog / 4;
  }

  send(frame: Frame): void {
    // One turn can bring more than a string holds, such as a large value for each of many views.
    if (this.#gathered.length > this.#backlog) this.flush();
    if (this.#gathered === '' && Output.#due.push(this) === 1) setImmediate(() => Output.#flushAll());
    this.#gathered += frame;
  }

  /** For a snapshot or an answer, which a new connection would only have to send again. */
  sendExempt(frame: Frame): void {
    this.send(frame);
    this.#gatheredExempt += frame.length;
  }

  flush(): void {
    const bytes = this.#gathered;
    this.#gathered = '';
    if (bytes === '' || !this.#user.isOpen()) return;
    const unread = this.#socket.writableLength;
    if (unread - this.#exempt > this.#backlog) return this.#user.overflowed();
    this.#exempt = Math.min(this.#exempt, unread) + this.#gatheredExempt;
    this.#gatheredExempt = 0;
    this.#socket.write(bytes, 'latin1');
  }

  static #flushAll(): void {
    for (const output of Output.#due.splice(0)) output.flush();
  }
}
