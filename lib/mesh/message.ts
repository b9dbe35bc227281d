import { type Body, decodePayload, encodePayload } from './payload.js';
import type { Envelope } from './routes.js';
import type { Message, Sender } from './types.js';

export interface Asker {
  resolve(body: Body): void;
  reject(error: unknown): void;
}

export class ReceivedMessage implements Message {
  readonly payload: unknown;
  readonly from: Sender;
  readonly nonce: string | undefined;
  readonly isBroadcast: boolean;
  #asker: Asker | undefined;

  constructor([application, clientId, body, nonce, isBroadcast]: Envelope, asker?: Asker) {
    this.payload = decodePayload(body);
    this.from = { application, clientId };
    this.nonce = nonce ?? undefined;
    this.isBroadcast = isBroadcast;
    this.#asker = asker;
  }

  get expectsReply(): boolean {
    return this.#asker !== undefined;
  }

  reply(value?: unknown): boolean {
    if (!this.#asker) return false;
    this.#asker.resolve(encodePayload(value));
    this.#asker = undefined;
    return true;
  }

  fail(error: unknown): boolean {
    if (!this.#asker) return false;
    this.#asker.reject(error);
    this.#asker = undefined;
    return true;
  }
}
