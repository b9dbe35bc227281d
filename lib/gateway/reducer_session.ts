import { CloseCode } from '../browser/protocol.js';
import { codeOf } from '../errors.js';
import { checkEvents } from '../state/documents/rules.js';
import type { JsonObject } from '../state/json.js';
import { badFrame } from './input.js';
import { type Frame, jsonFrame } from './output.js';
import { explain } from './refusals.js';
import { type Change, Session } from './session.js';

/** A place in what is sent to the client, whose frame may not be known yet. */
interface Slot {
  id?: number;
  frame?: Frame;
}

/** shared-reducer's protocol. */
export class ReducerSession extends Session {
  /** The client's changes that have no place yet, oldest first. */
  readonly #submitted = new Set<Slot>();
  /** Empty unless a frame has to wait for an earlier refusal, of which the store tells later than of changes. */
  readonly #held: Slot[] = [];
  #sync: 'starting' | 'following' | 'behind' = 'starting';

  /**
   * A second `init` would make the client send its unconfirmed changes again, and they would apply twice. So a writer
   * that has missed changes has its own answered, and is then asked to reconnect.
   */
  snapshot(state: unknown): void {
    if (this.#sync === 'starting' || this.context.access.document?.permission === 'read') {
      this.#sync = 'following';
      this.wire.sendWanted(jsonFrame({ init: state }));
    } else {
      this.#sync = 'behind';
      this.wire.finish();
    }
  }

  change(change: Change): void {
    if (this.#sync !== 'following') return;
    const slot = change.tag as Slot;
    if (slot && this.#submitted.has(slot)) {
      return this.#answer(slot, jsonFrame({ id: slot.id, change: change.spec, events: this.audible(change.events) }));
    }
    const frame = this.relayed(change);
    if (!frame) return;
    if (this.#held.length === 0) this.wire.send(frame);
    else this.#held.push({ frame });
  }

  /** The protocol has no word for it, until the client's next change is refused. */
  deleted(): void {}

  protected take(frame: JsonObject, id: number | undefined, weight: number): void {
    const { change, events = [] } = frame;
    if (change === undefined) return this.#reject('Must specify change and optional id');
    try {
      checkEvents(events);
    } catch {
      return this.#reject('If specified, events must be an array of events');
    }
    const slot: Slot = { id };
    this.#submitted.add(slot);
    const { permission } = this.context.access.document!;
    const answered = this.feed!.submit(change, { events, permission, tag: slot }).then(
      () => {
        if (!slot.frame) this.#answer(slot, jsonFrame({ id, change, events: this.audible(events) }));
      },
      (error: unknown) => {
        if (slot.frame) return;
        // A refusal would say that it was not applied. On a new connection the client's delivery strategy decides.
        if (codeOf(error) === 'UNCONFIRMED') this.wire.close(CloseCode.tryAgain, 'try again');
        this.#answer(slot, this.failed(id, error));
      },
    );
    this.wire.track(answered, weight);
  }

  protected refusal(id: number | undefined, error: unknown): Frame {
    return jsonFrame({ id, error: explain(error).error });
  }

  /** A malformed frame is answered without its id, as shared-reducer's server does. */
  #reject(message: string): void {
    this.wire.send(this.failed(undefined, badFrame(message)));
  }

  #answer(slot: Slot, frame: Frame): void {
    slot.frame = frame;
    for (const earlier of this.#submitted) {
      if (!this.#submitted.has(slot)) break;
      this.#submitted.delete(earlier);
      this.#held.push(earlier);
    }
    while (this.#held[0]?.frame) this.wire.send(this.#held.shift()!.frame!);
  }
}
