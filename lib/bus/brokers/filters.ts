import { TopicTrie } from '../trie.js';
import type { RefusedPatterns } from './connection.js';

/** One subscription at the broker. An older one has a lower `id`. */
export interface Filter<Label> {
  pattern: string;
  id: number;
  /** What the broker attaches to the copies that it sends for this filter. */
  label: Label;
}

export interface FilterWire<Label> {
  labelOf(pattern: string, id: number): Label;
  /** Resolves to the broker's reason if it refuses. */
  subscribe(filter: Filter<Label>): Promise<string | undefined>;
  /** `onAnswer` must run exactly where the broker's answer lies among the incoming messages. */
  unsubscribe(filter: Filter<Label>, onAnswer: () => void): Promise<unknown>;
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
export class Filters<Label> {
  readonly #wire: FilterWire<Label>;
  readonly #wanted = new TopicTrie<string>();
  readonly #held = new TopicTrie<Filter<Label>>();
  #lastId = 0;

  constructor(wire: FilterWire<Label>) {
    this.#wire = wire;
  }

  /** The oldest filter that matches. */
  owner(topic: string): Filter<Label> | undefined {
    let owner: Filter<Label> | undefined;
    for (const filter of this.#held.match(topic)) {
      if (!owner || filter.id < owner.id) owner = filter;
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
        const id = ++this.#lastId;
        const filter = { pattern, id, label: this.#wire.labelOf(pattern, id) };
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

    await inWindows([...retired], filter => this.#wire.unsubscribe(filter, () => this.#held.delete(filter.pattern)));
    return refused;
  }
}
