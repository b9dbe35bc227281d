import { ClusterError, messageOf } from '../errors.js';
import type { Reducer } from '../state/documents/rules.js';
import { type DocumentNews, RemoteDocument } from './document.js';
import { Emitter } from './emitter.js';
import { Link, type LinkOptions } from './link.js';
import { RemoteTree } from './tree.js';
import { Views } from './views.js';

export interface ConnectOptions<State, Spec> extends LinkOptions {
  /** The same reducer as the server has for the document. A client of the tree alone needs none. */
  reducer?: Reducer<State, Spec>;
  /** How long to try for the first connection. Later ones are tried until `close`. 30,000 ms. */
  timeout?: number;
}

export interface ClientEvents {
  stale: [stale: boolean];
  /** A view could not be resumed. With no listener it goes to the console. */
  error: [error: Error];
  /** The last event: after `close`, or with the gateway's refusal of a new connection. */
  close: [error: Error | undefined];
}

const MAX_DELAY = 2 ** 27;

export class Client<State, Spec> extends Emitter<ClientEvents> {
  readonly tree: RemoteTree;
  readonly #link: Link;
  readonly #reducer: Reducer<State, Spec> | undefined;
  #document: RemoteDocument<State, Spec> | undefined;
  #wasStale = true;
  #closing: Promise<void> | undefined;
  #closed: Error | undefined;
  #hasEnded = false;

  /** @internal */
  constructor(url: string, options: ConnectOptions<State, Spec>, opened: (error?: Error) => void) {
    super();
    const { reducer, timeout = 30_000 } = options;
    this.#reducer = reducer;
    const link = (this.#link = new Link(url, options, {
      news: news => ('view' in news ? views.receive(news) : this.#receive(news)),
      connected: () => {
        clearTimeout(timer);
        views.reopen(error => this.#report(error));
        opened();
      },
      changed: () => {
        if (this.#wasStale !== link.stale) this.emit('stale', (this.#wasStale = link.stale));
      },
      ended: error => {
        clearTimeout(timer);
        this.#hasEnded = true;
        opened(error);
        this.emit('close', error === this.#closed ? undefined : error);
      },
    }));
    const views = new Views(link);
    this.tree = new RemoteTree(link.requests, views);
    const timer = setTimeout(() => {
      const cause = link.trouble ?? new Error('it has not answered');
      link.end(new ClusterError('NO_GATEWAY', `no gateway in ${timeout} ms: ${messageOf(cause)}`, { cause }));
    }, timeout);
  }

  /** Throws unless the gateway granted a document and `connect` was given a reducer. */
  get document(): RemoteDocument<State, Spec> {
    if (this.#document) return this.#document;
    if (!this.#reducer) throw new ClusterError('BAD_ARGUMENT', 'to use a document, give connect its reducer');
    throw new ClusterError('FORBIDDEN', 'the gateway granted no document');
  }

  /** Whether what it shows may be behind: it is reconnecting, or the store is waiting for a leader. */
  get stale(): boolean {
    return this.#link.stale;
  }

  /** Waits for the answers to what has been asked. Those still missing after `timeout` ms reject with CLOSED. */
  close({ timeout = 5000 }: { timeout?: number } = {}): Promise<void> {
    return (this.#closing ??= this.#finish(Math.min(timeout, MAX_DELAY)));
  }

  async #finish(timeout: number): Promise<void> {
    if (this.#hasEnded) return;
    const error = new ClusterError('CLOSED', 'the client has been closed; an unconfirmed change may have been applied');
    this.#closed = error;
    const timer = setTimeout(() => this.#link.requests.rejectAll(error), timeout);
    await this.#link.requests.seal(error);
    clearTimeout(timer);
    if (!this.#hasEnded) this.#link.end(error);
  }

  #receive(news: DocumentNews): void {
    if (this.#document) this.#document.receive(news);
    else if (this.#reducer && 'init' in news) {
      this.#document = new RemoteDocument(this.#link.requests, this.#reducer, news.init as State);
    }
  }

  #report(error: Error): void {
    if (this.#closing || this.#hasEnded) return;
    if (this.listeners('error').length > 0) this.emit('error', error);
    else console.error(error);
  }
}

/** A WebSocket URL from any that a page would write, such as `/boards/a`. */
function socketUrl(given: string | URL): string {
  const base = (globalThis as { location?: { href: string } }).location?.href;
  try {
    const url = new URL(given, base);
    url.hash = '';
    if (/^(ws|http)s?:$/.test(url.protocol)) return url.href.replace(/^http/, 'ws');
  } catch {
    // Refused below.
  }
  throw new ClusterError('BAD_URL', "a gateway's URL starts with ws:, wss:, http: or https: or, in a page, is a path");
}

/** Resolves once the gateway has let the client in and sent the document, if it granted one. */
export function connect<State = unknown, Spec = unknown>(
  url: string | URL,
  options: ConnectOptions<State, Spec> = {},
): Promise<Client<State, Spec>> {
  return new Promise((resolve, reject) => {
    for (const name of ['timeout', 'heartbeat'] as const) {
      const ms = options[name] ?? 1;
      if (typeof ms === 'number' && ms > 0 && ms <= MAX_DELAY) continue;
      throw new ClusterError('BAD_ARGUMENT', `${name} must be a number of milliseconds from 1 to ${MAX_DELAY}`);
    }
    if (options.reducer !== undefined && typeof options.reducer?.update !== 'function') {
      throw new ClusterError('BAD_ARGUMENT', 'a reducer needs a method update(state, spec)');
    }
    if (!['undefined', 'string', 'function'].includes(typeof (options.token ?? undefined))) {
      throw new ClusterError('BAD_ARGUMENT', 'a token is a string, or a function that gives one');
    }
    const client: Client<State, Spec> = new Client(socketUrl(url), options, error =>
      error ? reject(error) : resolve(client),
    );
  });
}
