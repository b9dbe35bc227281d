import { Kind } from '../protocol/messages.js';
import { detached } from '../time.js';
import type { Connection, Wire } from './connection.js';

const SILENT_BEATS = 2;
const LONGEST_TIMER = 2 ** 31 - 1;

/** Notices a peer that has gone quiet. It only reports: the kernel, not silence, says when a peer is gone. */
export class Heartbeat {
  stalls = 0;
  #silentBeats = 0;

  /** `onStall` is called once for each silence, with its length in ms. */
  constructor(connection: Connection, wire: Wire, interval: number, onStall: (ms: number) => void) {
    let bytesRead = connection.bytesRead;
    let lastBeat = performance.now();
    const beat = (): void => {
      const now = performance.now();
      const wasAwake = now - lastBeat < interval * 1.5;
      lastBeat = now;
      if (connection.bytesRead !== bytesRead) {
        bytesRead = connection.bytesRead;
        this.#silentBeats = 0;
      } else if (wasAwake && ++this.#silentBeats === SILENT_BEATS) {
        this.stalls++;
        onStall(SILENT_BEATS * interval);
      }
      if (!this.stalled) wire.send(Kind.Ping, 0, 0, 0, undefined);
    };
    const timer = detached(() => setInterval(beat, Math.min(interval, LONGEST_TIMER))).unref();
    void connection.closed.then(() => clearInterval(timer));
  }

  get stalled(): boolean {
    return this.#silentBeats >= SILENT_BEATS;
  }
}
