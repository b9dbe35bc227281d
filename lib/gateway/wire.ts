import type { Duplex } from 'node:stream';
import type { WebSocket } from 'ws';
import { CloseCode, Signal } from '../browser/protocol.js';
import type { Limits } from './limits.js';
import { type Frame, jsonFrame, Output, toFrame } from './output.js';

/** Takes a text frame. It must not throw. */
export type Reader = (data: Buffer) => void;

/** The bytes that count as one more frame. */
const UNIT = 16 * 1024;
/** Reading stops after this many bytes from a client that has not been let in. */
const MAX_GREETING = 64 * 1024;
const PONG = toFrame(Signal.pong);
const CLOSE = toFrame(Signal.close);

export function weightOf(bytes: number): number {
  return 1 + Math.floor(bytes / UNIT);
}

/** One client's socket, with what both protocols share: pacing, pings and closing. */
export class Wire {
  /** Resolves once nothing more will be read or written. */
  readonly closed: Promise<void>;
  readonly #ws: WebSocket;
  readonly #limits: Limits;
  readonly #output: Output;
  /** What had left the socket before it was paused. Null stands for a binary frame. */
  readonly #inbox: (Buffer | null)[] = [];
  #phase: 'greeting' | 'open' | 'asked to stop' | 'stopped' | 'closed' = 'greeting';
  #reader: Reader | undefined;
  #greeted: ((text: string | undefined) => void) | undefined;
  #greetingSize = 0;
  #hasLeft = false;
  #unanswered = 0;
  #credit: number;
  #creditedAt = performance.now();
  #throttle: NodeJS.Timeout | undefined;
  readonly #idle: NodeJS.Timeout;
  #pongDeadline: NodeJS.Timeout | undefined;
  #closeDeadline: NodeJS.Timeout | undefined;
  #resolveClosed!: () => void;

  constructor(ws: WebSocket, socket: Duplex, limits: Limits, complain: (code: string, message: string) => void) {
    this.#ws = ws;
    this.#limits = limits;
    this.#credit = limits.rate;
    this.closed = new Promise(resolve => (this.#resolveClosed = resolve));
    this.#output = new Output(socket, limits.backlog, {
      isOpen: () => ws.readyState === ws.OPEN,
      overflowed: () => {
        this.#cut();
        complain('BACKLOG_FULL', `a client was cut off with more than ${limits.backlog} bytes unread`);
      },
    });
    this.#idle = setTimeout(() => {
      ws.ping();
      this.#pongDeadline = setTimeout(() => this.#cut(), limits.pongTimeout);
    }, limits.pingInterval);

    ws.on('message', (data, isBinary) => {
      if (this.#phase === 'closed') return;
      this.#inbox.push(isBinary ? null : (data as Buffer));
      this.#pump();
    });
    for (const control of ['ping', 'pong']) {
      ws.on(control, () => {
        this.#heard(1);
        this.#pump();
      });
    }
    // `ws` has begun to close, with the code that fits.
    ws.on('error', error => {
      this.close();
      complain('BAD_FRAME', error.message);
    });
    ws.on('close', code => {
      this.#hasLeft = true;
      // What a client sent before it said goodbye still counts.
      if (code === 1006 || !this.#reader) this.#phase = 'closed';
      this.#pump();
    });
    socket.on('drain', () => this.#pump());
    const count = (chunk: Buffer): void => {
      if (this.#reader) return void socket.off('data', count);
      this.#greetingSize += chunk.length;
      this.#pump();
    };
    socket.on('data', count);
  }

  get isClosed(): boolean {
    return this.#phase === 'closed';
  }

  /** Takes the first frame. Undefined if it is binary, or has not come when the client is let in or leaves. */
  first(): Promise<string | undefined> {
    return new Promise(resolve => {
      this.#greeted = resolve;
      this.#pump();
    });
  }

  /** Frames have waited until now. */
  start(reader: Reader): void {
    if (this.#phase !== 'greeting') return;
    this.#phase = 'open';
    this.#reader = reader;
    this.#pump();
  }

  send(frame: Frame): void {
    this.#output.send(frame);
  }

  /** For a frame of any size that the client has asked for: it is paid for in rate, not in backlog. */
  sendWanted(frame: Frame): void {
    this.#credit -= weightOf(frame.length) - 1;
    this.#output.sendExempt(frame);
  }

  /** Counts `work`, which must not reject, against the limit of unanswered frames. */
  track(work: Promise<void>, weight: number): void {
    this.#unanswered += weight;
    void work.then(() => {
      this.#unanswered -= weight;
      this.#pump();
    });
  }

  /** Asks the client to stop sending, answers all that it has sent, then closes. */
  finish(): void {
    if (this.#phase === 'greeting') return this.close(CloseCode.tryAgain, 'try again');
    if (this.#phase !== 'open') return;
    this.#phase = 'asked to stop';
    this.send(CLOSE);
    this.#setCloseDeadline();
  }

  /** Nothing more is taken from the client or sent to it. */
  close(code?: number, reason?: string): void {
    if (this.#phase === 'closed') return;
    this.#output.flush();
    this.#phase = 'closed';
    this.#ws.close(code, reason);
    this.#setCloseDeadline();
    this.#pump();
  }

  #setCloseDeadline(): void {
    this.#closeDeadline ??= setTimeout(() => this.#cut(), this.#limits.closeTimeout);
  }

  #cut(): void {
    this.#phase = 'closed';
    this.#ws.terminate();
    this.#pump();
  }

  #heard(weight: number): void {
    this.#credit -= weight;
    if (this.#phase === 'closed') return;
    this.#idle.refresh();
    clearTimeout(this.#pongDeadline);
  }

  /** Whether the rate allows another frame. If not, the pump runs again when it does. */
  #hasCredit(): boolean {
    if (this.#throttle) return false;
    const { rate } = this.#limits;
    const now = performance.now();
    this.#credit = Math.min(rate, this.#credit + ((now - this.#creditedAt) * rate) / 1000);
    this.#creditedAt = now;
    if (this.#credit > 0) return true;
    const wait = Math.min(((1 - this.#credit) * 1000) / rate, 1000);
    this.#throttle = setTimeout(() => {
      this.#throttle = undefined;
      this.#pump();
    }, wait);
    return false;
  }

  #pump(): void {
    const inbox = this.#inbox;
    if (this.#greeted && (inbox.length > 0 || this.#phase !== 'greeting')) {
      this.#greeted(this.#phase === 'greeting' ? inbox.shift()?.toString() : undefined);
      this.#greeted = undefined;
    }
    const hasSaidEnough = !this.#reader && this.#greetingSize > MAX_GREETING;
    if (hasSaidEnough && this.#greeted) return this.close(CloseCode.tooLarge, 'the first frame is too large');
    while (inbox.length > 0 && this.#mayRead()) this.#read(inbox.shift()!);
    if (inbox.length === 0) {
      if (this.#hasLeft) this.#phase = 'closed';
      else if (this.#phase === 'stopped' && this.#unanswered === 0) return this.close();
    }
    if (this.isClosed) inbox.length = 0;
    if (this.isClosed && this.#hasLeft) {
      for (const timer of [this.#throttle, this.#idle, this.#pongDeadline, this.#closeDeadline]) clearTimeout(timer);
      return this.#resolveClosed();
    }
    if (hasSaidEnough || (!this.isClosed && (inbox.length > 0 || !this.#hasCredit()))) this.#ws.pause();
    else if (this.#ws.isPaused) this.#ws.resume();
  }

  #mayRead(): boolean {
    if (!this.#reader || this.isClosed || this.#unanswered >= this.#limits.unanswered) return false;
    return !this.#output.isCongested && this.#hasCredit();
  }

  /** The complaints are in shared-reducer's words. */
  #read(data: Buffer | null): void {
    this.#heard(weightOf(data?.length ?? 0));
    if (!data) return this.#refuse('Binary messages are not supported');
    const signal = data.length === 1 ? data.toString() : undefined;
    if (signal === Signal.ping) this.send(PONG);
    else if (signal === Signal.closeAck) {
      if (this.#phase === 'asked to stop') this.#phase = 'stopped';
      else this.#refuse('Unexpected close ack message');
    } else if (this.#phase === 'stopped') this.#refuse('Unexpected message after close ack');
    else this.#reader?.(data);
  }

  #refuse(error: string): void {
    this.send(jsonFrame({ error }));
  }
}
