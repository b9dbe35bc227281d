import { EventEmitter } from 'node:events';
import { type IncomingMessage, type Server, STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';
import type { WebSocketServer } from 'ws';
import { CloseCode, SUBPROTOCOL } from '../browser/protocol.js';
import { ClusterError, messageOf } from '../errors.js';
import { requirePeer } from '../optional.js';
import { guarded } from '../state/guard.js';
import { Connection, type Service } from './connection.js';
import { checkLimits } from './limits.js';
import { originCheck } from './origins.js';
import { isExpected, Refusal } from './refusals.js';
import type { Gateway, GatewayEvents, GatewayOptions } from './types.js';
import { Wire } from './wire.js';

/** A frame up to this many times the limit is read, so that it can be refused by its id and is not sent for ever. */
const OVERSIZE = 8;

function answer(socket: Duplex, status: number): void {
  const head = `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n`;
  socket.on('error', () => {}).end(head, () => socket.destroy());
}

/** The path of each gateway, without a final slash, by its listener. */
const paths = new WeakMap<object, string>();

/** The gateway with the longest path that fits. One at the root leaves all below it to other kinds of listener. */
function findTaker(listeners: object[], url: string): object | undefined {
  const gateways = listeners.filter(listener => paths.has(listener));
  const fits = (path: string): boolean => {
    if (path === '') return gateways.length === listeners.length || url === '/' || url.startsWith('/?');
    return url.startsWith(path) && ['', '/', '?'].includes(url.charAt(path.length));
  };
  return gateways.sort((a, b) => paths.get(b)!.length - paths.get(a)!.length).find(one => fits(paths.get(one)!));
}

class AttachedGateway extends EventEmitter<GatewayEvents> implements Gateway {
  readonly #server: Server;
  readonly #service: Service;
  readonly #sockets: WebSocketServer;
  readonly #mayComeFrom: (request: IncomingMessage) => boolean;
  readonly #connections = new Set<Connection>();
  #closing: Promise<void> | undefined;

  constructor(server: Server, { store, authorize, origins, path = '/', limits: given }: GatewayOptions) {
    super();
    const limits = checkLimits(given);
    this.#server = server;
    this.#service = { store, authorize, limits, report: (error, request) => this.#report(error, request) };
    this.#mayComeFrom = originCheck(origins);
    const ws = requirePeer<typeof import('ws')>('ws', 'the gateway');
    this.#sockets = new ws.WebSocketServer({
      noServer: true,
      clientTracking: false,
      perMessageDeflate: false,
      maxPayload: limits.frameSize * OVERSIZE,
      handleProtocols: offered => offered.has(SUBPROTOCOL) && SUBPROTOCOL,
    });
    paths.set(this.#onUpgrade, path.replace(/\/$/, ''));
    server.on('upgrade', this.#onUpgrade);
    store.on('stale', this.#onStale).on('close', this.#onStoreClose);
  }

  get connections(): number {
    return this.#connections.size;
  }

  reauthorize(user?: string): void {
    if (user !== undefined && typeof user !== 'string') {
      throw new ClusterError('BAD_ARGUMENT', "reauthorize takes a grant's user, which is a string, or nothing");
    }
    for (const { wire, access } of this.#connections) {
      if (user === undefined || !access || access.user === user) wire.close(CloseCode.tryAgain, 'authorise again');
    }
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  async #close(): Promise<void> {
    const wires = [...this.#connections].map(({ wire }) => wire);
    for (const wire of wires) wire.finish();
    await Promise.all(wires.map(wire => wire.closed));
    this.#server.off('upgrade', this.#onUpgrade);
    this.#service.store.off('stale', this.#onStale).off('close', this.#onStoreClose);
  }

  readonly #onStoreClose = (): void => void this.close();

  readonly #onStale = (stale: boolean): void => {
    for (const { session } of this.#connections) session?.setStale(stale);
  };

  readonly #onUpgrade = (request: IncomingMessage, socket: Duplex, head: Buffer): void => {
    const listeners = this.#server.listeners('upgrade');
    const taker = findTaker(listeners, request.url!);
    // After the other listeners: `ws` throws at whoever upgrades a socket second.
    if (taker === this.#onUpgrade) return process.nextTick(() => this.#take(request, socket, head));
    // Node leaves an upgrade open for ever once anyone listens, so the last of several gateways turns it down.
    const isLast = listeners.at(-1) === this.#onUpgrade && listeners.every(listener => paths.has(listener));
    if (!taker && isLast) answer(socket, 404);
  };

  #take(request: IncomingMessage, socket: Duplex, head: Buffer): void {
    if (!socket.writable || socket.listenerCount('data') > 0) {
      const message = "another 'upgrade' listener answered at the gateway's path; with ws, give it noServer: true";
      return this.#report(new ClusterError('PATH_TAKEN', message), request);
    }
    const { limits } = this.#service;
    const complain = (code: string, message: string): void => this.#report(new Refusal(code, message), request);
    if (!this.#mayComeFrom(request)) {
      answer(socket, 403);
      return complain('FOREIGN_ORIGIN', `the origin ${JSON.stringify(request.headers.origin)} is not among origins`);
    }
    if (this.#closing) return answer(socket, 503);
    if (this.#connections.size >= limits.connections) {
      answer(socket, 503);
      return complain('TOO_MANY_CONNECTIONS', `the gateway has ${limits.connections} connections already`);
    }
    this.#sockets.handleUpgrade(request, socket, head, ws => {
      const wire = new Wire(ws, socket, limits, complain);
      const connection = new Connection(this.#service, wire, request, ws.protocol === SUBPROTOCOL);
      this.#connections.add(connection);
      void wire.closed.then(() => this.#connections.delete(connection));
    });
  }

  #report(error: unknown, request: IncomingMessage): void {
    if (isExpected(error)) guarded(() => this.emit('refusal', error as ClusterError, request));
    else if (this.listenerCount('error') > 0) guarded(() => this.emit('error', error, request));
    else process.emitWarning(`the gateway failed a client: ${messageOf(error)}`, { code: 'INTERNAL' });
  }
}

export function attach(server: Server, options: GatewayOptions): Gateway {
  const bad = (message: string): ClusterError => new ClusterError('BAD_ARGUMENT', `attachGateway needs ${message}`);
  if (typeof server?.address !== 'function') throw bad('an HTTP server, such as the one that app.listen() returns');
  if (typeof options?.store?.documents !== 'function') throw bad('a store: await openStore(url)');
  if (typeof options.authorize !== 'function') throw bad('authorize, which says what each client may do');
  if (options.path !== undefined && !/^\/[^?#]*$/.test(options.path)) throw bad('a path such as /live, or none');
  return new AttachedGateway(server, options);
}
