import { Sieve } from './sieve.js';

/** A node with this many literal children gets a sieve. */
const CROWD = 256;

class Node<Value> {
  value: Value | undefined;
  literals: Map<string, Node<Value>> | undefined;
  sieve: Sieve | undefined;
  /** The children for `+` and `#`. */
  one: Node<Value> | undefined;
  rest: Node<Value> | undefined;

  child(level: string): Node<Value> | undefined {
    return level === '+' ? this.one : level === '#' ? this.rest : this.literals?.get(level);
  }

  setChild(level: string, child: Node<Value> | undefined): void {
    if (level === '+') this.one = child;
    else if (level === '#') this.rest = child;
    else if (!child) this.literals?.delete(level);
    else {
      const literals = (this.literals ??= new Map()).set(level, child);
      if (!this.sieve?.add(level)) this.sieve = literals.size < CROWD ? undefined : new Sieve(literals);
    }
  }
}

/** A leading `$` hides a topic from patterns that start with a wildcard. */
const isReserved = (name: string): boolean => name.startsWith('$');

/** A map from patterns to values that finds a topic's patterns in time independent of the unrelated ones. */
export class TopicTrie<Value extends object | string> {
  readonly #root = new Node<Value>();

  get(pattern: string): Value | undefined {
    let node: Node<Value> | undefined = this.#root;
    for (const level of pattern.split('/')) node = node?.child(level);
    return node?.value;
  }

  set(pattern: string, value: Value): void {
    let node = this.#root;
    for (const level of pattern.split('/')) {
      if (!node.child(level)) node.setChild(level, new Node());
      node = node.child(level)!;
    }
    node.value = value;
  }

  delete(pattern: string): void {
    remove(this.#root, pattern.split('/'), 0);
  }

  /** The values of the patterns that match a topic. Given a pattern: of those that match all that it does. */
  match(topic: string): Value[] {
    const found: Value[] = [];
    collect(this.#root, topic, 0, !isReserved(topic), found);
    return found;
  }

  /** The inverse of `match`: the values of the patterns that match nothing beyond `pattern`, itself included. */
  within(pattern: string): Value[] {
    const found: Value[] = [];
    const levels = pattern.split('/');
    const visit = (node: Node<Value> | undefined, depth: number, isTop: boolean): void => {
      if (!node) return;
      const level = levels[depth];
      if ((level === undefined || level === '#') && node.value !== undefined) found.push(node.value);
      if (level === undefined) return;
      if (level !== '+' && level !== '#') return visit(node.child(level), depth + 1, false);
      const next = level === '#' ? depth : depth + 1;
      for (const [name, child] of node.literals ?? []) if (!(isTop && isReserved(name))) visit(child, next, false);
      visit(node.one, next, false);
      if (level === '#') visit(node.rest, next, false);
    };
    visit(this.#root, 0, true);
    return found;
  }
}

function collect<Value>(node: Node<Value>, topic: string, start: number, wildcards: boolean, found: Value[]): void {
  if (wildcards && node.rest) found.push(node.rest.value!);
  if (start > topic.length) {
    if (node.value !== undefined) found.push(node.value);
    return;
  }
  if (!node.literals && !node.one) return;
  const slash = topic.indexOf('/', start);
  const end = slash < 0 ? topic.length : slash;
  const level = topic.slice(start, end);
  const literal = node.sieve?.mayHave(level) === false ? undefined : node.literals?.get(level);
  if (literal) collect(literal, topic, end + 1, true, found);
  if (wildcards && node.one && level !== '#') collect(node.one, topic, end + 1, true, found);
}

/** Returns whether `node` is left empty. */
function remove<Value>(node: Node<Value>, levels: string[], depth: number): boolean {
  const level = levels[depth];
  if (level === undefined) node.value = undefined;
  else {
    const child = node.child(level);
    if (child && remove(child, levels, depth + 1)) node.setChild(level, undefined);
  }
  return node.value === undefined && !node.literals?.size && !node.one && !node.rest;
}
