import { EventEmitter } from 'node:events';
import { ClusterError } from '../errors.js';
import { labelOf, parseAddress } from './address.js';
import type { Address } from './address.js';
import { Member } from './member.js';
import { encode } from './payload.js';
import type { Listener } from './subscription.js';
import { checkTopic, normalPattern } from './topic.js';
import type { AnyTopics, BusEvents, BusOptions, Matching, Message, Subscription } from './types.js';

export type { BusEvents, BusOptions, Gap, Matching, Message, Subscription } from './types.js';

const MAX_TIMER_MS = 2 ** 31 - 1;

type State = { is: 'closed'; done?: Promise<void> } | { is: 'opening' | 'open'; member: Member };

/** Publish and subscribe by topic, on the back end that the URL names. `Topics` maps topics to their values' types. */
export class PubSub<Topics extends object = AnyTopics> extends EventEmitter<BusEvents> {
  readonly #address: Address;
  readonly #options: BusOptions;
  #state: State = { is: 'closed' };

  constructor(url: string | URL, options: BusOptions = {}) {
    super();
    this.#address = parseAddress(String(url));
    this.#options = { ...options };
    for (const name of ['timeout', 'pingInterval'] as const) {
      const ms = options[name];
      if (ms !== undefined && !(Number.isInteger(ms) && ms > 0 && ms <= MAX_TIMER_MS)) {
        throw new ClusterError('BAD_OPTION', `${name} must be a whole number of milliseconds, 1 to ${MAX_TIMER_MS}`);
      }
    }
  }

  /** Resolves once the broker is connected. Rejects, leaving the bus closed, if it cannot be reached. */
  async open(): Promise<void> {
    if (this.#state.is !== 'closed')
      throw new ClusterError('ALREADY_OPEN', `${labelOf(this.#address)} is already open`);
    const member = new Member(this.#address, this.#options, (name, ...args) => this.#announce(name, args));
    const opening = (this.#state = { is: 'opening', member });
    try {
      await member.open();
    } catch (error) {
      if (this.#state === opening) await this.close();
      throw error;
    }
    if (this.#state !== opening) throw this.#notOpen();
    this.#state = { is: 'open', member };
  }

  /** Resolves once the broker has the message. The value is read before this returns. */
  publish<Topic extends keyof Topics & string>(topic: Topic, value: Topics[Topic]): Promise<void> {
    try {
      if (this.#state.is !== 'open') throw this.#notOpen();
      checkTopic(topic);
      return this.#state.member.publish(topic, encode(value));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Resolves once the subscription is live at the broker. Without a listener, its messages wait for a loop. */
  subscribe<Pattern extends string>(
    pattern: Pattern,
    listener?: (value: Topics[Matching<Topics, Pattern>], topic: Matching<Topics, Pattern>) => unknown,
  ): Promise<Subscription<Message<Topics, Matching<Topics, Pattern>>>>;
  async subscribe(pattern: string, listener?: (value: never, topic: never) => unknown): Promise<Subscription<unknown>> {
    if (this.#state.is !== 'open') throw this.#notOpen();
    if (listener !== undefined && typeof listener !== 'function') {
      throw new ClusterError('BAD_ARGUMENT', 'the listener must be a function');
    }
    return this.#state.member.subscribe(normalPattern(pattern), listener as Listener | undefined);
  }

  /** Sends what was published, then ends every subscription. Safe to repeat, and the bus can be opened again. */
  async close(): Promise<void> {
    if (this.#state.is !== 'closed') this.#state = { is: 'closed', done: this.#state.member.close() };
    await this.#state.done;
  }

  #notOpen(): ClusterError {
    return new ClusterError('CLOSED', `${labelOf(this.#address)} is not open; await open() first`);
  }

  /** Never throws, since the messages after it are still to be delivered. */
  #announce(name: keyof BusEvents, args: unknown[]): void {
    try {
      (this as EventEmitter).emit(name, ...args);
    } catch (error) {
      if (name === 'error') (this.#options.logger ?? console).error(error);
      else this.#announce('error', [error]);
    }
  }
}
