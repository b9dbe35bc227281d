import { ClusterError } from '../errors.js';
import { CloseCode, type Hello, type News, type ServerFrame, Signal, SUBPROTOCOL } from './protocol.js';
import { Requests } from './requests.js';

/** What is used of a browser's WebSocket. The class from `ws` has it too. */
export interface Socket {
  send(text: string): void;
  close(): void;
  terminate?(): void;
  addEventListener(type: 'open' | 'error', listener: () => void): void;
  addEventListener(type: 'message', listener: (event: { data: unknown }) => void): void;
  addEventListener(type: 'close', listener: (event: { code: number; reason: string }) => void): void;
}

export interface LinkOptions {
  /** What the server's `readToken` gives. A function is called before each attempt to connect. */
  token?: string | (() => string | Promise<string>);
  /** After this long without a frame the client pings, and after as long again it reconnects. 15,000 ms. */
  heartbeat?: number;
  /** For where there is no global one, as in Node 20. */
  WebSocket?: new (url: string, protocol: string) => Socket;
}

export interface LinkUser {
  /** If it throws, the link starts afresh on a new connection. */
  news(news: News): void;
  connected(): void;
  /** `stale` may be different now. */
  changed(): void;
  /** The link has given up. */
  ended(error: Error): void;
}

const FIRST_DELAY = 100;
const LONGEST_DELAY = 10_000;
/** A connection that lasts this long starts the delays again from the first. */
const SETTLED = 2000;
/** The close codes that trying again would not change. */
const FINAL: Record<number, string> = {
  [CloseCode.tooLarge]: 'TOO_LARGE',
  [CloseCode.badHello]: 'BAD_FRAME',
  [CloseCode.refused]: 'UNAUTHORIZED',
  [CloseCode.notFound]: 'NO_SUCH_DOCUMENT',
};

interface Attempt {
  socket?: Socket;
  welcomedAt?: number;
  heardAt: number;
}

/** One connection after another to a gateway, as one writer. */
export class Link {
  readonly requests = new Requests();
  /** Whether there is no connection, or the store behind it has no leader. */
  stale = true;
  /** Counts the connections that were lost. */
  breaks = 0;
  /** Why the last one was. */
  trouble: unknown;
  readonly #key = crypto.getRandomValues(new Uint32Array(5)).join('-');
  readonly #open: () => Socket;
  readonly #token: LinkOptions['token'];
  readonly #heartbeat: number;
  readonly #user: LinkUser;
  #attempt: Attempt | undefined;
  #failures = 0;
  /** The next attempt or, during one, the next look at whether it is alive. */
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(url: string, options: LinkOptions, user: LinkUser) {
    const { token, heartbeat = 15_000, WebSocket = (globalThis as LinkOptions).WebSocket } = options;
    if (!WebSocket) throw new ClusterError('BAD_ARGUMENT', 'there is no global WebSocket: pass the option WebSocket');
    this.#open = () => new WebSocket(url, SUBPROTOCOL);
    this.#token = token;
    this.#heartbeat = heartbeat;
    this.#user = user;
    void this.#connect();
  }

  end(error: Error): void {
    this.#drop();
    this.requests.giveUpSent();
    this.requests.rejectAll(error);
    this.#user.ended(error);
  }

  async #connect(): Promise<void> {
    const attempt: Attempt = (this.#attempt = { heardAt: performance.now() });
    const isCurrent = (): boolean => this.#attempt === attempt;
    this.#watch(attempt);
    try {
      const token = (await (typeof this.#token === 'function' ? this.#token() : this.#token)) ?? undefined;
      if (!isCurrent()) return;
      const socket = (attempt.socket = this.#open());
      socket.addEventListener('open', () => socket.send(JSON.stringify({ key: this.#key, token } satisfies Hello)));
      socket.addEventListener('message', ({ data }) => isCurrent() && this.#receive(attempt, socket, data as string));
      // 'close' follows. Unheard, it would be an uncaught exception in Node.
      socket.addEventListener('error', () => {});
      socket.addEventListener('close', ({ code, reason }) => {
        if (!isCurrent()) return;
        const message = `the gateway's connection closed with ${code}${reason && `: ${reason}`}`;
        if (FINAL[code]) this.end(new ClusterError(FINAL[code], message));
        else this.#retry(new Error(message));
      });
    } catch (error) {
      if (isCurrent()) this.#retry(error);
    }
  }

  #receive(attempt: Attempt, socket: Socket, text: string): void {
    attempt.heardAt = performance.now();
    if (text === Signal.pong) return;
    if (text === Signal.close) {
      this.requests.suspend();
      return socket.send(Signal.closeAck);
    }
    try {
      const frame = JSON.parse(text) as ServerFrame;
      if ('welcome' in frame) {
        attempt.welcomedAt = attempt.heardAt;
        this.requests.resume(frame.welcome, request => socket.send(request));
        this.#user.connected();
        this.#setStale(frame.welcome.stale);
      } else if ('stale' in frame) this.#setStale(frame.stale);
      else if ('id' in frame || 'error' in frame) this.requests.answer(frame);
      else this.#user.news(frame);
    } catch (error) {
      this.#retry(error);
    }
  }

  /** Each failure adds patience, so that a large first frame gets through a slow network in the end. */
  #watch(attempt: Attempt): void {
    const { heardAt, welcomedAt } = attempt;
    const patience = this.#heartbeat * (welcomedAt === undefined ? Math.min(1 + this.#failures, 8) : 1);
    const after = (then: () => void): void => {
      this.#timer = setTimeout(() => (attempt.heardAt === heardAt ? then() : this.#watch(attempt)), patience);
    };
    after(() => {
      if (welcomedAt !== undefined) attempt.socket?.send(Signal.ping);
      after(() => this.#retry(new Error('the gateway is silent')));
    });
  }

  #retry(trouble: unknown): void {
    if (performance.now() - (this.#attempt?.welcomedAt ?? Infinity) > SETTLED) this.#failures = 0;
    this.trouble = trouble;
    this.#drop();
    const delay = Math.min(FIRST_DELAY * 2 ** this.#failures++, LONGEST_DELAY) * (0.5 + Math.random() / 2);
    this.#timer = setTimeout(() => void this.#connect(), delay);
    this.#user.changed();
  }

  #drop(): void {
    clearTimeout(this.#timer);
    this.#attempt?.socket?.close();
    // `ws` would keep the process alive for 30 s, waiting for a silent gateway to close too.
    this.#attempt?.socket?.terminate?.();
    this.#attempt = undefined;
    this.requests.suspend();
    this.breaks++;
    this.stale = true;
  }

  #setStale(stale: boolean): void {
    this.stale = stale;
    this.#user.changed();
  }
}
