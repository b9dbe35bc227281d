import {
  checkJson,
  deepFreeze,
  getOwn,
  isObject,
  isPlain,
  type Json,
  type JsonObject,
  MAX_DEPTH,
  setOwn,
  spliceList,
} from '../json.js';

/** What a change did to a document. The log holds these, so reading a store never depends on a reducer. */
export type Patch =
  | [replace: '=', value: Json]
  /** Null removes a property. */
  | [descend: '{', patches: [place: string | number, patch: Patch | null][]]
  | [splice: '[', splices: [index: number, count: number, items: Json[]][]];

/** How far ahead to look for the point at which two lists agree again. */
const LOOKAHEAD = 8;

/** The numbers of items to skip in each list after which they agree again, if that is soon. */
function realign(before: Json[], from: number, after: unknown[], to: number): [number, number] | undefined {
  for (let distance = 1; distance <= LOOKAHEAD; distance++) {
    for (let removed = 0; removed <= distance; removed++) {
      const [i, j] = [from + removed, to + distance - removed];
      if (i < before.length && j < after.length && before[i] === after[j]) return [removed, distance - removed];
    }
  }
  return undefined;
}

function diffLists(before: Json[], after: unknown[], depth: number): Patch | undefined {
  let start = 0;
  let [end, newEnd] = [before.length, after.length];
  while (start < end && start < newEnd && before[start] === after[start]) start++;
  while (start < end && start < newEnd && before[end - 1] === after[newEnd - 1]) [end, newEnd] = [end - 1, newEnd - 1];
  if (end === newEnd && (end - start <= 1 || !realign(before, start, after, start)?.includes(0))) {
    const patches: [number, Patch][] = [];
    for (let index = start; index < end; index++) {
      const patch = diff(before[index], after[index], depth - 1);
      if (patch) patches.push([index, patch]);
    }
    if (patches.length <= 1 || patches.length * 2 < end - start) return patches.length > 0 ? ['{', patches] : undefined;
  }
  const [old, fresh] = [before.slice(start, end), after.slice(start, newEnd)];
  const splices: [number, number, Json[]][] = [];
  for (let [i, j] = [0, 0]; i < old.length || j < fresh.length;) {
    if (i < old.length && j < fresh.length && old[i] === fresh[j]) {
      [i, j] = [i + 1, j + 1];
      continue;
    }
    const [removed, added] = realign(old, i, fresh, j) ?? [old.length - i, fresh.length - j];
    const items: unknown = fresh.slice(j, j + added);
    checkJson(items, 'a document', depth);
    splices.push([start + j, removed, items as Json[]]);
    [i, j] = [i + removed, j + added];
  }
  return ['[', splices];
}

function diffObjects(before: JsonObject, after: JsonObject, depth: number): Patch | undefined {
  const patches: [string, Patch | null][] = [];
  for (const property of Object.keys(after)) {
    const patch =
      after[property] === undefined ? undefined : diff(getOwn(before, property), after[property], depth - 1);
    if (patch) patches.push([property, patch]);
  }
  for (const property of Object.keys(before)) {
    if (before[property] !== undefined && getOwn(after, property) === undefined) patches.push([property, null]);
  }
  return patches.length > 0 ? ['{', patches] : undefined;
}

/** Skips whatever the reducer left as it was, which it tells by identity. Throws if the new parts are not JSON. */
export function diff(before: Json | undefined, after: unknown, depth = MAX_DEPTH): Patch | undefined {
  if (before === after && after !== undefined) return undefined;
  if (Array.isArray(before) && Array.isArray(after)) return diffLists(before, after, depth);
  if (isObject(before) && isObject(after) && isPlain(after)) return diffObjects(before, after, depth);
  checkJson(after, 'a document', depth);
  return ['=', after];
}

/** Changes `value` in place or, if it is `frozen`, gives a frozen copy that shares the unchanged parts. */
export function applyPatch(value: Json | undefined, patch: Patch, frozen: boolean): Json {
  if (patch[0] === '=') return frozen ? deepFreeze(patch[1]) : patch[1];
  const target = !frozen ? value : Array.isArray(value) ? [...value] : { ...(value as JsonObject) };
  if (patch[0] === '[') {
    for (const [index, count, items] of patch[1]) {
      spliceList(target as Json[], index, count, frozen ? deepFreeze(items) : items);
    }
  } else {
    for (const [place, inner] of patch[1]) {
      const [object, property] = [target as JsonObject, place as string];
      setOwn(object, property, inner ? applyPatch(getOwn(object, property), inner, frozen) : undefined);
    }
  }
  return (frozen ? Object.freeze(target) : target) as Json;
}
