import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Connection, Messages, Refusal, RefusedPatterns, Sink } from './connection.js';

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

  async publish(messages: Messages): Promise<Refusal[]> {
    for (let index = 0; index < messages.length; index += 2) this.#sink.message(messages[index]!, messages[index + 1]!);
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
