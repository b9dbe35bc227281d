import type { Watch } from '../state/engine/machine.js';
import type { FeedListener } from '../state/engine/feeds.js';
import { guarded } from '../state/guard.js';
import { deepEqual, deepFreeze } from '../state/json.js';
import { infoOf, type Member } from './member.js';
import { type Plan, unpackQuery } from './query/parse.js';
import { isMatch } from './query/select.js';
import type { ClientInfo, PresenceEvent } from './types.js';

/** Null for a peer that has left, or no longer matches. */
type Sighting = [id: string, client: ClientInfo | null];
/** An incomplete snapshot is followed by 'complete', once every peer has had time to come back. */
type Snapshot = [present: Sighting[], isComplete: boolean];
type Update = Sighting | 'complete';

interface Watcher {
  namespace: string;
  plan: Plan;
  emit: (text: string) => void;
}

/** The leader's side of presence. */
export class Watchers {
  readonly #watchers = new Set<Watcher>();

  add(
    namespace: string,
    query: string,
    members: Member[],
    recovering: Promise<void> | undefined,
    emit: (text: string) => void,
  ): Watch {
    const watcher = { namespace, plan: unpackQuery(query), emit };
    this.#watchers.add(watcher);
    void recovering?.then(() => this.#watchers.has(watcher) && emit(JSON.stringify('complete' satisfies Update)));
    const present = members.filter(member => isMatch(watcher.plan, member));
    return {
      snapshot: [present.map(member => [member.id, infoOf(member)]), !recovering] satisfies Snapshot,
      stop: () => this.#watchers.delete(watcher),
    };
  }

  tell(before: Member | undefined, after: Member | undefined): void {
    const { id, namespace } = (before ?? after)!;
    let text: string | undefined;
    for (const watcher of this.#watchers) {
      if (watcher.namespace !== namespace) continue;
      if (after && isMatch(watcher.plan, after)) watcher.emit((text ??= JSON.stringify([id, infoOf(after)])));
      else if (before && isMatch(watcher.plan, before)) watcher.emit(JSON.stringify([id, null]));
    }
  }
}

/** A peer's side: turns snapshots and sightings into events, so that a failover itself causes none. */
export class Presence implements FeedListener<Snapshot, Update> {
  readonly #listener: (event: PresenceEvent, client: ClientInfo) => void;
  readonly #known = new Map<string, ClientInfo>();
  /** Known from an earlier leader, and not yet seen by this one. */
  #unseen = new Set<string>();

  constructor(listener: (event: PresenceEvent, client: ClientInfo) => void) {
    this.#listener = listener;
  }

  snapshot([present, isComplete]: Snapshot): void {
    this.#unseen = new Set(this.#known.keys());
    for (const [id] of present) this.#unseen.delete(id);
    if (isComplete) this.event('complete');
    for (const sighting of present) this.event(sighting);
  }

  event(update: Update): void {
    if (update === 'complete') return this.#unseen.forEach(id => this.#leave(id));
    const [id, client] = update;
    if (!client) return this.#leave(id);
    this.#unseen.delete(id);
    // A peer that was restarted under its name must be seen to leave before it joins.
    for (const other of this.#unseen) {
      const { application, clientId } = this.#known.get(other)!;
      if (application === client.application && clientId === client.clientId) this.#leave(other);
    }
    const earlier = this.#known.get(id);
    if (earlier && deepEqual(earlier, client)) return;
    this.#known.set(id, deepFreeze(client));
    guarded(this.#listener, earlier ? 'update' : 'join', client);
  }

  #leave(id: string): void {
    const client = this.#known.get(id);
    this.#unseen.delete(id);
    if (this.#known.delete(id)) guarded(this.#listener, 'leave', client!);
  }
}
