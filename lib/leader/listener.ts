import { once } from 'node:events';
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';
import { ClusterError, codeOf, messageOf } from '../errors.js';
import { type Identity, isSameChannel } from '../protocol/identity.js';
import type { Join, Verdict } from '../protocol/join.js';
import type { Packet } from '../protocol/packet.js';
import { within } from '../time.js';
import type { Connection } from '../transport/connection.js';
import { LOOPBACK } from '../transport/dial.js';
import { challenge, isOldRegistration } from '../transport/handshake.js';
import { type ListenerRecord, restoreRecord } from '../transport/records.js';
import type { Channel } from './channel.js';
import { Doorway } from './doorway.js';
import { relay } from './relay.js';

/** A client that keeps a listener open. Its settings decide who is let in. */
export interface Tenant {
  identity: Identity;
  group: number;
  scope: string | undefined;
  secret: string | undefined;
  allowUnauthenticated: boolean;
  connectTimeout: number;
  maxMessageSize: number;
  warn(message: string): void;
}

const BACKLOG = 4096;
/** How long a cluster-client follower is kept waiting for its channel. It gives up on a registration after 3 s. */
const OLD_PEER_WAIT = 2000;
const RECORD_CHECK_INTERVAL = 1000;

/** Binds a loopback port; 0 takes any free one. Resolves to undefined if the port is taken. */
export async function bind(port: number, { identity }: Tenant): Promise<Server | undefined> {
  const server = createServer({ noDelay: true });
  try {
    // Without `exclusive`, node:cluster would hand every worker the same socket.
    await once(server.listen({ port, host: LOOPBACK, exclusive: true, backlog: BACKLOG }), 'listening');
    return server;
  } catch (cause) {
    if (codeOf(cause) === 'EADDRINUSE' && port !== 0) return undefined;
    const message = `cannot listen on port ${port} (${messageOf(cause)}): set another with the option port`;
    throw new ClusterError('LISTEN_FAILED', message, { channel: identity.name, port, cause });
  }
}

/** A listening port: it shakes hands with whoever connects, and hands followers to its channels. */
export class Listener {
  readonly port: number;
  readonly channels = new Set<Channel>();
  protected readonly tenants = new Set<Tenant>();
  protected readonly group: number;
  protected isClosed = false;
  readonly #server: Server;
  readonly #doorway = new Doorway();
  #recordTimer: NodeJS.Timeout | undefined;
  #warnedOfOldPeer = false;

  constructor(server: Server, tenant: Tenant) {
    this.#server = server;
    this.port = (server.address() as AddressInfo).port;
    this.group = tenant.group;
    this.tenants.add(tenant);
    server.on('error', error => this.#tenantFor('').warn(`port ${this.port} cannot accept: ${error.message}`));
    server.on('connection', socket => this.#accept(socket));
  }

  /** Puts the record back whenever a cleaner of temporary files has taken it. */
  maintain(record: ListenerRecord): void {
    restoreRecord(record);
    this.#recordTimer = setInterval(() => restoreRecord(record), RECORD_CHECK_INTERVAL).unref();
  }

  /** Frees the port at once. Followers that a channel has taken stay connected. */
  close(): void {
    this.isClosed = true;
    clearInterval(this.#recordTimer);
    this.#server.close();
    this.#doorway.close();
  }

  protected channelFor(identity: Identity): Channel | undefined {
    for (const channel of this.channels) if (isSameChannel(channel.settings.identity, identity)) return channel;
    return undefined;
  }

  /** Where the channel that `join` asks for is. */
  protected locate(join: Join, _tenant: Tenant): Promise<Channel | Verdict> {
    return Promise.resolve(this.channelFor(join.channel) ?? { is: 'vacant' });
  }

  #tenantFor(name: string): Tenant {
    const tenants = [...this.tenants];
    return tenants.find(tenant => tenant.identity.name === name) ?? tenants[0]!;
  }

  #accept(socket: Socket): void {
    const [tenant] = this.tenants;
    const connection = this.#doorway.enter(socket, tenant!.connectTimeout);
    this.#greet(connection, `${socket.remoteAddress}:${socket.remotePort}`).then(
      taken => (taken ? this.#doorway.leave(connection) : this.#doorway.dismiss(connection)),
      (error: unknown) => {
        if (codeOf(error) === 'FOLDER_UNUSABLE') tenant!.warn(messageOf(error));
        connection.destroy(error);
      },
    );
  }

  /** Resolves to whether a channel took the connection. */
  async #greet(connection: Connection, from: string): Promise<boolean> {
    const registration = await connection.nextPacket();
    const name = registration?.json.channelName;
    if (registration?.json.type !== 'register_channel' || typeof name !== 'string' || this.isClosed) return false;
    const tenant = this.#tenantFor(name);
    if (isOldRegistration(registration)) return this.#greetOldPeer(connection, registration, name, tenant);
    if (!(await challenge(connection, registration, { channel: name, port: this.port, from, secret: tenant.secret }))) {
      return false;
    }
    this.#doorway.trust(connection);
    const join = (await connection.nextPacket())?.json as unknown as Join | undefined;
    if (!join) return false;

    const found = this.#refusal(join, tenant) ?? (await this.#find(join, tenant));
    const verdict = 'is' in found ? found : this.#verdictFor(join, found, tenant);
    connection.sendPacket({ json: { type: 'verdict', ...verdict } });
    if (verdict.is !== 'accepted' || 'is' in found) return false;
    found.admit({ ...join.follower!, pid: join.pid, connection, wire: connection });
    return true;
  }

  #refusal({ group, scope }: Join, tenant: Tenant): Verdict | undefined {
    if (group !== this.group) {
      if (group !== this.port) return { is: 'vacant' };
      const message = `it serves the group on port ${this.group}: set another with the option port`;
      return { is: 'refused', code: 'FOREIGN_SERVER', message, pid: process.pid };
    }
    if (scope === undefined || tenant.scope === undefined || scope === tenant.scope) return undefined;
    const message = `another application (pid ${process.pid}) derived the same port ${group}: set the option scope or port`;
    return { is: 'refused', code: 'SCOPE_COLLISION', message, pid: process.pid };
  }

  async #find(join: Join, tenant: Tenant): Promise<Channel | Verdict> {
    if (join.intent === 'status') {
      const channels = [...this.channels].filter(({ settings }) => settings.secret === tenant.secret);
      return {
        is: 'status',
        channels: channels.map(({ host, settings: { identity } }) => ({
          name: identity.name,
          digest: identity.digest,
          ...host.status(),
        })),
      };
    }
    return this.locate(join, tenant);
  }

  #verdictFor({ intent, follower }: Join, channel: Channel, tenant: Tenant): Verdict {
    const { host, settings } = channel;
    const refuse = (code: string, message: string): Verdict => ({ is: 'refused', code, message, pid: process.pid });
    if (host.state === 'closing') return { is: 'retry' };
    if (settings.secret !== tenant.secret) return refuse('UNTRUSTED_PEER', 'the channel has another secret');
    if (intent === 'find') return { is: 'here' };
    if (intent === 'resign') return { is: 'resigning', hasSuccessor: settings.resign() };
    if (follower!.transcoded !== (settings.transcode !== undefined)) {
      return refuse('BAD_OPTION', 'the option transcode must be set in every process or in none');
    }
    return { is: 'accepted', pid: process.pid, maxMessageSize: settings.maxMessageSize };
  }

  /** cluster-client dials again the instant it is hung up on, so one that is not served is left to its deadline. */
  async #greetOldPeer(
    connection: Connection,
    registration: Required<Packet>,
    name: string,
    tenant: Tenant,
  ): Promise<boolean> {
    connection.hold(true);
    const join = {
      intent: 'find',
      channel: { name },
      group: this.group,
      pid: process.pid,
      wait: OLD_PEER_WAIT,
    } as const;
    const found =
      this.channelFor(join.channel) ?? (tenant.allowUnauthenticated ? await this.locate(join, tenant) : undefined);
    if (!found || !('is' in found || found.settings.allowUnauthenticated)) {
      this.#warnOfOldPeer(tenant);
      await connection.closed;
    } else if (!('is' in found)) {
      if (found.host.state !== 'closing') return this.#admitOldPeer(connection, registration, found);
      await within(
        OLD_PEER_WAIT,
        found.host.close().catch(() => {}),
      );
    } else if (found.is === 'redirect') {
      this.#doorway.trust(connection);
      await relay(connection, registration, found.port, tenant.maxMessageSize);
    }
    connection.destroy();
    return false;
  }

  #warnOfOldPeer(tenant: Tenant): void {
    if (this.#warnedOfOldPeer) return;
    this.#warnedOfOldPeer = true;
    tenant.warn(
      `refused a cluster-client process on port ${this.port}: it cannot authenticate. ` +
        'For a rolling upgrade set the option allowUnauthenticated, or CLUSTER_BATON_ALLOW_UNAUTHENTICATED=1',
    );
  }

  #admitOldPeer(connection: Connection, registration: Required<Packet>, channel: Channel): true {
    const { OldFollowerWire } = require('../transport/old_wire.js') as typeof import('../transport/old_wire.js');
    const { settings } = channel;
    const wire = new OldFollowerWire(connection, settings, registration);
    connection.hold(false);
    channel.admit({
      methods: wire.methodNames,
      canLead: true,
      transcoded: settings.transcode !== undefined,
      maxMessageSize: Infinity,
      pid: undefined,
      connection,
      wire,
    });
    return true;
  }
}
