import type { Host } from '../host/host.js';
import type { Identity } from '../protocol/identity.js';
import type { OldPeerSettings } from '../transport/old_wire.js';
import { Session, type SessionSettings, type Visitor } from './session.js';

export interface ChannelSettings extends SessionSettings, OldPeerSettings {
  identity: Identity;
  secret: string | undefined;
  allowUnauthenticated: boolean;
  /** Begins a handover, and returns whether there is anyone to hand over to. */
  resign(): boolean;
}

/** A host that followers can reach, and the followers that have. */
export class Channel {
  readonly host: Host;
  readonly settings: ChannelSettings;
  readonly #sessions = new Set<Session>();

  constructor(host: Host, settings: ChannelSettings) {
    this.host = host;
    this.settings = settings;
  }

  get hasSuccessor(): boolean {
    return [...this.#sessions].some(session => session.visitor.canLead);
  }

  admit(visitor: Visitor): void {
    const session = new Session(this.host, visitor, this.settings);
    this.#sessions.add(session);
    void visitor.connection.closed.then(() => this.#sessions.delete(session));
  }

  /** Sends the followers off to elect another leader, so it comes after the port or the grant is free. */
  async dismiss(): Promise<void> {
    await Promise.all([...this.#sessions].map(session => session.end()));
  }
}
