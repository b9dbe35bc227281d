import { deepEqual, getOwn, type Json, type JsonObject, setOwn, spliceList } from '../json.js';
import { parentOf } from './keys.js';
import type { TreeChange, TreeEntry } from './operations.js';

/** Run in reverse, these take back what was applied. */
export type Undo = (() => void)[];

/**
 * The keys of a tree, in the leader or in a replica. A change is made in place, so it costs what it touches; only a
 * list or object that has been frozen, because a reader holds it, is copied first.
 */
export class TreeData {
  readonly values = new Map<string, Json>();
  /** For each key with something below it, the keys one level down that hold something or lead to it. */
  readonly #children = new Map<string, Set<string>>();
  /** Counting the properties of an object takes as long as it is wide, so it is done once. */
  readonly #widths = new WeakMap<JsonObject, number>();

  /** `root` and the keys below it that have values, in no particular order. */
  keys(root: string): string[] {
    if (root === '') return [...this.values.keys()];
    return this.paths(root).filter(key => this.values.has(key));
  }

  /** `root`, which is not '', then the keys below it that hold something or lead to it. */
  paths(root: string): string[] {
    const keys = [root];
    for (const key of keys) for (const child of this.#children.get(key) ?? []) keys.push(child);
    return keys;
  }

  entries(root: string): TreeEntry[] {
    return this.keys(root).map(key => [key, this.values.get(key)!]);
  }

  has(root: string): boolean {
    return this.values.has(root) || this.#children.has(root);
  }

  /** The change must suit the value that is there. Its own values are kept, not copied. */
  apply(change: TreeChange, undo?: Undo): void {
    const { key } = change;
    switch (change.type) {
      case 'set':
        return this.set(key, change.value, undo);
      case 'remove':
        return this.set(key, undefined, undo);
      case 'removeTree':
        for (const below of this.keys(key)) this.set(below, undefined, undo);
        return;
      case 'put':
        return this.#put(key, change.property, change.value ?? undefined, undo);
      case 'splice':
        return this.#splice(key, change.index, change.count, change.items, undo);
      case 'removeFirst': {
        const index = (this.values.get(key) as Json[]).findIndex(item => deepEqual(item, change.value));
        return this.#splice(key, index, 1, [], undo);
      }
      case 'removeAll': {
        const kept = (this.values.get(key) as Json[]).filter(item => !deepEqual(item, change.value));
        return this.set(key, kept, undo);
      }
    }
  }

  set(key: string, value: Json | undefined, undo?: Undo): void {
    if (undo) {
      const previous = this.values.get(key);
      undo.push(() => this.set(key, previous));
    }
    if (value === undefined) {
      if (this.values.delete(key)) this.#unlist(key);
      return;
    }
    const { size } = this.values;
    if (this.values.set(key, value).size > size) this.#list(key);
  }

  #put(key: string, property: string, value: Json | undefined, undo?: Undo): void {
    let object = this.values.get(key) as JsonObject | undefined;
    if (!object || Object.isFrozen(object)) this.set(key, (object = { ...object }), undo);
    const previous = getOwn(object, property);
    const width = this.#setProperty(object, property, value);
    undo?.push(() => this.#setProperty(object, property, previous));
    if (width === 0) this.set(key, undefined, undo);
  }

  #setProperty(object: JsonObject, property: string, value: Json | undefined): number {
    const before = this.#widths.get(object) ?? Object.keys(object).length;
    const width = before - Number(Object.hasOwn(object, property)) + Number(value !== undefined);
    setOwn(object, property, value);
    this.#widths.set(object, width);
    return width;
  }

  #splice(key: string, index: number, count: number, items: Json[], undo?: Undo): void {
    let list = this.values.get(key) as Json[] | undefined;
    if (!list || Object.isFrozen(list)) this.set(key, (list = [...(list ?? [])]), undo);
    const removed = spliceList(list, index, count, items);
    undo?.push(() => spliceList(list, index, items.length, removed));
  }

  #list(key: string): void {
    const parent = parentOf(key);
    if (parent === '') return;
    if (this.#children.get(parent)?.add(key)) return;
    this.#children.set(parent, new Set([key]));
    this.#list(parent);
  }

  #unlist(key: string): void {
    const parent = parentOf(key);
    const siblings = this.#children.get(parent);
    if (this.has(key) || !siblings?.delete(key) || siblings.size > 0) return;
    this.#children.delete(parent);
    this.#unlist(parent);
  }
}
