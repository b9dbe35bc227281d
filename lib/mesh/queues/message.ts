import { badArgument, checkFields, checkWhole, MAX_DELAY } from '../checks.js';
import type { QueueMessage, Sender } from '../types.js';
import type { Delivery, Verdict } from './commands.js';

const MAX_REASON_SIZE = 500;

export class DeliveredJob implements QueueMessage {
  readonly queue: string;
  readonly id: number;
  readonly payload: unknown;
  readonly from: Sender;
  readonly nonce: string | undefined;
  readonly attempt: number;
  readonly #fullName: string;
  readonly #delivery: number;
  readonly #judge: (verdict: Verdict) => Promise<boolean>;

  constructor([delivery, fullName, id, attempt, body]: Delivery, judge: (verdict: Verdict) => Promise<boolean>) {
    this.queue = fullName.slice(fullName.indexOf('/') + 1);
    this.id = id;
    this.payload = body[3];
    this.from = { application: body[0], clientId: body[1] };
    this.nonce = body[2] ?? undefined;
    this.attempt = attempt;
    this.#fullName = fullName;
    this.#delivery = delivery;
    this.#judge = judge;
  }

  ack(): Promise<boolean> {
    return this.#judge(['ack', this.#fullName, this.id, this.#delivery]);
  }

  nack(options: Parameters<QueueMessage['nack']>[0] = {}): Promise<boolean> {
    const {
      reason = 'its consumer refused it',
      delay,
      retry = true,
    } = checkFields('nack', options, ['reason', 'delay', 'retry']);
    if (typeof retry !== 'boolean') throw badArgument('retry must be true or false');
    const wait = !retry ? false : delay === undefined ? null : checkWhole('delay', delay, 0, MAX_DELAY);
    return this.#judge([
      'nack',
      this.#fullName,
      this.id,
      this.#delivery,
      String(reason).slice(0, MAX_REASON_SIZE),
      wait,
    ]);
  }

  extend(ms?: number): Promise<boolean> {
    const time = ms === undefined ? null : checkWhole('the extension', ms, 1, MAX_DELAY);
    return this.#judge(['extend', this.#fullName, this.id, this.#delivery, time]);
  }
}
