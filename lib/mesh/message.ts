import type { Mailroom } from '../state/engine/mailroom.js';
import { decodePayload, encodePayload } from './payload.js';
import type { Message, Sender } from './types.js';
import { type Item, Verb } from './wire.js';

export class ReceivedMessage implements Message {
  readonly payload: unknown;
  readonly from: Sender;
  readonly nonce: string | undefined;
  readonly isBroadcast: boolean;
  readonly #mailroom: Mailroom;
  readonly #sender: string;
  /** 0 unless a reply is due. */
  #ticket: number;

  /** `sender` is the id that the registry has for `from`. */
  constructor([verb, body, nonce, ticket]: Item, from: Sender, sender: string, mailroom: Mailroom) {
    this.payload = decodePayload(body);
    this.from = from;
    this.nonce = nonce ?? undefined;
    this.isBroadcast = verb === Verb.broadcast;
    this.#mailroom = mailroom;
    this.#sender = sender;
    this.#ticket = ticket;
  }

  get expectsReply(): boolean {
    return this.#ticket !== 0;
  }

  reply(value?: unknown): boolean {
    if (this.#ticket === 0) return false;
    const body = encodePayload(value);
    this.#mailroom.reply(this.#sender, this.#ticket, body, body.length);
    this.#ticket = 0;
    return true;
  }

  fail(error: unknown): boolean {
    if (this.#ticket === 0) return false;
    this.#mailroom.refuse(this.#sender, this.#ticket, error);
    this.#ticket = 0;
    return true;
  }
}
