import { setImmediate as nextTurn } from 'node:timers/promises';
import { readPayloads } from '../parcel.js';
import type { Parcel } from '../parcel.js';
import type { Connection, Refusal, RefusedPatterns, Sink } from './connection.js';

/** A leader that publishes in a loop never waits for a socket, so it is made to let its followers in this often. */
const TURN_MS = 2;

/** Stands in for the broker of `spm:` and `mpm:`: what is published comes straight back. */
export class LocalConnection implements Connection {
  readonly #sink: Sink;
  #lastTurn = 0;

  constructor(sink: Sink) {
    this.#sink = sink;
  }

  async open(): Promise<void> {}

  async publish(parcel: Parcel): Promise<Refusal[]> {
    readPayloads(parcel, (topic, payload) => this.#sink.message(topic, payload));
    if (performance.now() - this.#lastTurn > TURN_MS) {
      await nextTurn();
      this.#lastTurn = performance.now();
    }
    return [];
  }

  async update(): Promise<RefusedPatterns> {
    return new Map();
  }

  async sync(): Promise<void> {}

  close(): void {}
}
