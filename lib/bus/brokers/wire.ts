import { isAscii } from 'node:buffer';
import { once } from 'node:events';
import { connect } from 'node:net';
import type { Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import type { Endpoint, TlsOptions } from '../../redis_url.js';

const MAX_LINE = 1024 * 1024;
/** The most that NATS can be set to carry, and more than Redis queues for a subscriber. */
const MAX_BLOCK = 64 * 1024 * 1024;

/** A cursor over received bytes. A read gives undefined if they end too soon. */
export class Reader {
  readonly #bytes: Buffer;
  /** One character for each byte, so that ASCII is read by slicing. */
  readonly #chars: string;
  readonly #isAscii: boolean;
  /** For what the protocol works out from the names in these bytes, which tend to repeat. */
  readonly names = new Map<string, string>();
  at = 0;
  /** How many bytes the read that failed would have needed. */
  needed = 0;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
    this.#chars = bytes.toString('latin1');
    this.#isAscii = isAscii(bytes);
  }

  /** The text up to the next CRLF. */
  line(): string | undefined {
    const end = this.#chars.indexOf('\n', this.at);
    if (end >= 0) return this.text(end - 1 - this.at, 2);
    if (this.#chars.length - this.at > MAX_LINE) throw new Error('the server sent an endless line');
    return undefined;
  }

  /** The next `length` bytes as text, after which `skip` more are passed over. */
  text(length: number, skip: number): string | undefined {
    if (!(length >= 0 && length <= MAX_BLOCK)) throw new Error('the server sent an impossible length');
    const start = this.at;
    this.needed = start + length + skip;
    if (this.needed > this.#chars.length) return undefined;
    this.at = this.needed;
    return this.#isAscii
      ? this.#chars.slice(start, start + length)
      : this.#bytes.toString('utf8', start, start + length);
  }
}

export interface Protocol {
  /** Handles one frame, or does nothing and returns false if it is incomplete. */
  read(reader: Reader): boolean;
  lost(cause: unknown): void;
}

/**
 * A socket for the line protocols of Redis and NATS. Their drivers spend several times more on each message than all
 * the rest of the bus, and offer no way to send or receive a batch.
 */
export class Wire {
  readonly #protocol: Protocol;
  #socket: Socket;
  #unread: Buffer[] = [];
  /** The bytes still to come before it is worth reading again. */
  #missing = 0;

  constructor({ host, port }: Endpoint, protocol: Protocol) {
    this.#protocol = protocol;
    this.#socket = this.#listen(connect({ host, port, noDelay: true }));
  }

  /** Resolves once the server is verified, so that nothing secret is written before. */
  async startTls(options: TlsOptions): Promise<void> {
    if (this.#socket.connecting) await once(this.#socket, 'connect');
    this.#unread = [];
    this.#socket = this.#listen(connectTls({ ...options, socket: this.#socket.removeAllListeners('data') }));
    await once(this.#socket, 'secureConnect');
  }

  write(text: string): void {
    this.#socket.write(text);
  }

  close(): void {
    this.#socket.destroy();
  }

  #listen(socket: Socket): Socket {
    return socket
      .on('data', chunk => this.#receive(chunk))
      .on('error', error => this.#protocol.lost(error))
      .on('close', () => socket === this.#socket && this.#protocol.lost(new Error('the server hung up')));
  }

  #receive(chunk: Buffer): void {
    this.#unread.push(chunk);
    if ((this.#missing -= chunk.length) > 0) return;
    const bytes = this.#unread.length === 1 ? chunk : Buffer.concat(this.#unread);
    const reader = new Reader(bytes);
    let start = 0;
    try {
      while (start < bytes.length && this.#protocol.read(reader)) start = reader.at;
    } catch (error) {
      return this.#protocol.lost(error);
    }
    this.#unread = start < bytes.length ? [bytes.subarray(start)] : [];
    this.#missing = reader.needed - bytes.length;
  }
}
