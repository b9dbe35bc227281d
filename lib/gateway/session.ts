import { CloseCode } from '../browser/protocol.js';
import { codeOf } from '../errors.js';
import type { ConfirmedChange, DocumentEvent, DocumentFeed, DocumentFollower, Store } from '../state/index.js';
import type { JsonObject } from '../state/json.js';
import type { Access } from './grant.js';
import { badFrame, finalId, findExcess, parseFrame } from './input.js';
import type { Limits } from './limits.js';
import { type Frame, jsonFrame } from './output.js';
import { weightOf, type Wire } from './wire.js';

export type Change = ConfirmedChange<unknown, unknown>;
export type Feed = DocumentFeed<unknown, unknown>;

export interface SessionContext {
  wire: Wire;
  store: Store;
  access: Access;
  limits: Limits;
  /** Tells the application of an error in full. */
  report(error: unknown): void;
}

/** What all who did not make a change, and have no filter, are sent. */
const sharedFrames = new WeakMap<Change, Frame>();

/** An authorised connection. A subclass is one of the two protocols. */
export abstract class Session implements DocumentFollower<unknown, unknown> {
  protected readonly context: SessionContext;
  protected readonly wire: Wire;
  protected feed: Feed | undefined;

  constructor(context: SessionContext) {
    this.context = context;
    this.wire = context.wire;
  }

  abstract snapshot(state: unknown, feed: Feed): void;
  abstract change(change: Change): void;
  abstract deleted(): void;
  /** Throws to refuse the frame. */
  protected abstract take(frame: JsonObject, id: number | undefined, weight: number): void;
  protected abstract refusal(id: number | undefined, error: unknown): Frame;

  /** Rejects with NO_SUCH_DOCUMENT. */
  async open(): Promise<void> {
    const { store, access } = this.context;
    const { document } = access;
    if (document) this.feed = await store.documents(document.kind).follow(document.id, this);
    void this.wire.closed.then(() => this.release());
    this.welcome();
    this.wire.start(data => this.#read(data));
  }

  /** The store has lost its leader, or has one again. */
  setStale(_stale: boolean): void {}

  protected welcome(): void {}

  protected release(): void {
    this.feed?.close();
  }

  /** The events that this client may hear, or undefined if there are none. */
  protected audible(events: readonly DocumentEvent[]): readonly DocumentEvent[] | undefined {
    const filter = this.context.access.document?.eventFilter;
    if (events.length === 0) return undefined;
    if (!filter) return events;
    const passed = events.filter(event => {
      try {
        const verdict: unknown = filter(event);
        if (!(verdict instanceof Promise)) return verdict;
        verdict.catch(() => {});
        throw new TypeError('eventFilter must be synchronous');
      } catch (error) {
        this.context.report(error);
        return false;
      }
    });
    return passed.length > 0 ? passed : undefined;
  }

  /** The frame for someone else's change, unless it did nothing and has no events for this client. */
  protected relayed(change: Change): Frame | undefined {
    const events = this.audible(change.events);
    if (change.isNoOp && !events) return undefined;
    if ((events?.length ?? 0) < change.events.length) return jsonFrame({ change: change.spec, events });
    let frame = sharedFrames.get(change);
    if (!frame) sharedFrames.set(change, (frame = jsonFrame({ change: change.spec, events })));
    return frame;
  }

  /** Reports the error, and gives the frame that tells the client. If the store has closed, another must answer. */
  protected failed(id: number | undefined, error: unknown): Frame {
    if (codeOf(error) === 'CLOSED') this.wire.close(CloseCode.tryAgain, 'try again');
    else this.context.report(error);
    return this.refusal(id, error);
  }

  #read(data: Buffer): void {
    let id: number | undefined;
    try {
      const excess = findExcess(data, this.context.limits);
      if (excess) return this.wire.send(this.failed(finalId(data), excess));
      const frame = parseFrame(data.toString());
      if (frame.id !== undefined && !Number.isFinite(frame.id)) throw badFrame('If specified, id must be a number');
      id = frame.id as number | undefined;
      this.take(frame, id, weightOf(data.length));
    } catch (error) {
      this.wire.send(this.failed(id, error));
    }
  }
}
