import { TopicTrie } from '../trie.js';
import type { RefusedPatterns } from './connection.js';

/** One subscription at the broker. An older one has a lower `id`. */
export interface Filter {
  pattern: string;
  id: number;
}

export interface FilterWire {
  /** Resolves to the broker's reason if it refuses. */
  subscribe(filter: Filter): Promise<string | undefined>;
  unsubscribe(filter: Filter): Promise<unknown>;
  /** Must turn false exactly where the broker's confirmation of `unsubscribe` lies among the incoming messages. */
  isLive(filter: Filter): boolean;
}

/** Requests in flight at once; MQTT can number only 65,535. */
const WINDOW = 1000;

async function inWindows<Item>(items: Item[], request: (item: Item) => Promise<unknown>): Promise<void> {
  for (let start = 0; start < items.length; start += WINDOW) {
    await Promise.all(items.slice(start, start + WINDOW).map(request));
  }
}

/**
 * The subscriptions at a broker that sends a copy for each one that matches. A pattern inside a wider one gets none
 * of its own, so the message crosses the network once. Where copies still come, from patterns that partly overlap or
 * while one filter replaces another, `owner` picks the one that counts.
 */
export class Filters {
  readonly #wire: FilterWire;
  readonly #wanted = new TopicTrie<string>();
  readonly #held = new TopicTrie<Filter>();
  #lastId = 0;

  constructor(wire: FilterWire) {
    this.#wire = wire;
  }

  /** The oldest live filter that matches. */
  owner(topic: string): Filter | undefined {
    let owner: Filter | undefined;
    for (const filter of this.#held.match(topic)) {
      if ((!owner || filter.id < owner.id) && this.#wire.isLive(filter)) owner = filter;
    }
    return owner;
  }

  /** Subscribes before it unsubscribes, so a pattern that stays is never without a filter. */
  async update(added: string[], removed: string[]): Promise<RefusedPatterns> {
    for (const pattern of removed) this.#wanted.delete(pattern);
    for (const pattern of added) this.#wanted.set(pattern, pattern);
    const retired = new Set(removed.flatMap(pattern => this.#held.get(pattern) ?? []));
    const refused: RefusedPatterns = new Map();

    let candidates = [...added, ...[...retired].flatMap(filter => this.#wanted.within(filter.pattern))];
    while (candidates.length > 0) {
      const widest = [...new Set(candidates)].filter(p => !this.#held.get(p) && this.#wanted.match(p).length === 1);
      const failed: string[] = [];
      await inWindows(widest, async pattern => {
        const filter = { pattern, id: ++this.#lastId };
        this.#held.set(pattern, filter);
        const reason = await this.#wire.subscribe(filter);
        if (reason === undefined) {
          for (const inner of this.#held.within(pattern)) if (inner !== filter) retired.add(inner);
        } else {
          this.#held.delete(pattern);
          this.#wanted.delete(pattern);
          refused.set(pattern, reason);
          failed.push(pattern);
        }
      });
      candidates = failed.flatMap(pattern => this.#wanted.within(pattern));
    }

    await inWindows([...retired], async filter => {
      await this.#wire.unsubscribe(filter);
      this.#held.delete(filter.pattern);
    });
    return refused;
  }
}
