import { createHash } from 'node:crypto';
import type { Hello, ServerFrame } from '../browser/protocol.js';
import { checkEvents, readOnly } from '../state/documents/rules.js';
import type { Origin } from '../state/index.js';
import type { JsonObject } from '../state/json.js';
import { checkOrigin } from '../state/writers.js';
import { badFrame, parseFrame } from './input.js';
import { type Frame, jsonFrame } from './output.js';
import { checked, explain, notGranted, Refusal } from './refusals.js';
import { type Change, type Feed, Session, type SessionContext } from './session.js';
import { TreeAccess } from './tree_access.js';

const toClient: (frame: ServerFrame) => Frame = jsonFrame;
/** An answer may be of any size, so only this many reads are at the store at once. */
const READS = 8;

export function parseHello(text: string | undefined): Hello {
  const { key, token } = parseFrame(text ?? '');
  if (typeof key === 'string' && key.length >= 16 && (token === undefined || typeof token === 'string')) {
    return { key, token };
  }
  throw badFrame('the first frame needs a key of at least 16 characters, and a token must be a string');
}

/** The protocol of `cluster-baton/browser`: numbered changes, which are safe to send again, and the tree. */
export class BatonSession extends Session {
  /** A digest, so that seeing it in the store is no help in claiming it. */
  readonly #writer: string;
  readonly #tree: TreeAccess;

  constructor(context: SessionContext, { key }: Hello) {
    super(context);
    const { user, document } = context.access;
    const identity = JSON.stringify([key, user, document?.kind, document?.id]);
    this.#writer = `web:${createHash('sha256').update(identity).digest('base64url').slice(0, 24)}`;
    this.#tree = new TreeAccess(context, view => ({
      snapshot: snapshot => this.wire.sendWanted(toClient({ view, snapshot })),
      changes: changes => {
        if (!this.wire.isClosed) this.wire.send(toClient({ view, changes }));
      },
    }));
  }

  snapshot(state: unknown, feed: Feed): void {
    this.wire.sendWanted(toClient({ init: state, seq: feed.lastSeq(this.#writer) }));
  }

  /** A change is the client's own by its writer, as it may have come through an earlier connection. */
  change(change: Change): void {
    const frame =
      change.writer === this.#writer ? toClient({ change: change.spec, seq: change.seq }) : this.relayed(change);
    if (frame) this.wire.send(frame);
  }

  deleted(): void {
    this.wire.send(toClient({ deleted: true }));
  }

  override setStale(stale: boolean): void {
    this.wire.send(toClient({ stale }));
  }

  protected override welcome(): void {
    const { store, limits } = this.context;
    const welcome = { writer: this.#writer, time: Date.now(), frameSize: limits.frameSize, stale: store.stale };
    this.wire.send(toClient({ welcome }));
  }

  protected override release(): void {
    super.release();
    this.#tree.close();
  }

  protected take(frame: JsonObject, id: number | undefined, weight: number): void {
    if (id === undefined) throw badFrame('a request needs an id');
    const answered = this.#run(frame)
      .then(value => {
        if (value === undefined) this.wire.send(toClient({ id }));
        else this.wire.sendWanted(toClient({ id, value }));
      })
      .catch((error: unknown) => this.wire.send(this.failed(id, error)));
    const isRead = 'get' in frame || 'entries' in frame || 'listen' in frame;
    this.wire.track(answered, isRead ? Math.ceil(this.context.limits.unanswered / READS) : weight);
  }

  protected refusal(id: number | undefined, error: unknown): Frame {
    return toClient({ id, ...explain(error) });
  }

  async #run(frame: JsonObject): Promise<unknown> {
    if ('change' in frame) return this.#submit(frame);
    if ('batch' in frame) return this.#tree.batch(frame.batch, this.#origin(frame));
    if ('transient' in frame) return this.#tree.relay(frame.transient, frame.value);
    if ('get' in frame) return this.#tree.get(frame.get);
    if ('entries' in frame) return this.#tree.entries(frame.entries);
    if ('listen' in frame) return this.#tree.listen(frame.listen, frame.view);
    if ('unlisten' in frame) return this.#tree.unlisten(frame.unlisten);
    throw badFrame('a request is one of change, batch, transient, get, entries, listen and unlisten');
  }

  async #submit(frame: JsonObject): Promise<void> {
    const { document } = this.context.access;
    if (!document) throw new Refusal('FORBIDDEN', 'no document was granted');
    const given = frame.events ?? [];
    const events = checked(() => {
      checkEvents(given);
      return given;
    });
    const origin = this.#origin(frame);
    if (document.permission === 'read') throw notGranted(readOnly(), origin);
    await this.feed!.submit(frame.change, { events, permission: document.permission, origin });
  }

  #origin({ seq, at }: JsonObject): Origin {
    if (at !== undefined && typeof at !== 'number') throw badFrame('at must be a number');
    return checked(() => checkOrigin({ writer: this.#writer, seq: seq as number, at }));
  }
}
