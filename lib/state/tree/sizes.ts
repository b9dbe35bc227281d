import { ClusterError } from '../../errors.js';
import { getOwn, type Json, type JsonObject } from '../json.js';
import type { TreeData, Undo } from './data.js';
import type { TreeChange } from './operations.js';

/** In characters of JSON. A value must fit in one string to be read or saved, and V8 crawls past 8 million properties. */
const MAX_SIZES = { put: 64 * 2 ** 20, splice: 256 * 2 ** 20 };

/** What the items of a list or object add to its JSON, counting a comma for each. */
function sizeOfItems(value: Json | undefined): number {
  const length = value === undefined ? 2 : JSON.stringify(value).length;
  return length === 2 ? 0 : length - 1;
}

function sizeOfProperty(property: string, value: Json | undefined): number {
  return value === undefined ? 0 : JSON.stringify(property).length + JSON.stringify(value).length + 2;
}

/**
 * Limits the lists and objects that grow in place. Each is measured once, and its size then kept exact, so that a
 * leader which starts from a snapshot refuses just what the last one did.
 */
export class Sizes {
  readonly #data: TreeData;
  readonly #known = new WeakMap<object, number>();

  constructor(data: TreeData) {
    this.#data = data;
  }

  /** Call just before the change is applied. Throws if it would take its value past the limit. */
  admit(change: TreeChange, undo?: Undo): void {
    if (change.type !== 'put' && change.type !== 'splice' && change.type !== 'removeFirst') return;
    const value = this.#data.values.get(change.key) as Json[] | JsonObject | undefined;
    // A new value is no larger than the change that makes it.
    if (!value) return;
    const before = this.#known.get(value) ?? sizeOfItems(value);
    let after = before;
    if (change.type === 'put') {
      const { property } = change;
      after += sizeOfProperty(property, change.value ?? undefined);
      after -= sizeOfProperty(property, getOwn(value as JsonObject, property));
    } else if (change.type === 'splice') {
      if (change.items.length > 0) after += sizeOfItems(change.items);
      if (change.count > 0) after -= sizeOfItems((value as Json[]).slice(change.index, change.index + change.count));
    } else after -= sizeOfItems([change.value]);
    const limit = change.type === 'put' ? MAX_SIZES.put : MAX_SIZES.splice;
    const isRefused = after > before && after >= limit;
    this.#known.set(value, isRefused ? before : after);
    if (isRefused) throw new ClusterError('TOO_LARGE', `"${change.key}" would be over ${limit} characters of JSON`);
    undo?.push(() => this.#known.set(value, before));
  }
}
