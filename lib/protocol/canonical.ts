import { types } from 'node:util';
import { MAX_DEPTH } from './value_writer.js';

/** The text of a function, a symbol or a class instance; undefined leaves it out. `fields` gives an object's own. */
export type Opaque = (value: unknown, fields: (value: object) => string) => string | undefined;

/**
 * A text that is equal for equal values, and is JSON with sorted keys for what JSON can say.
 * URL, Buffer, Date, RegExp, Map and Set count by value, `undefined` fields are left out, and cycles are tolerated.
 */
export function canonical(root: unknown, opaque: Opaque): string {
  const parents: object[] = [];
  /** Parts of a cycle are written once: a tangle of them has too many paths to follow each. */
  const tangled = new Set<object>();

  const item = (value: unknown): string => text(value) ?? 'undefined';
  const sorted = (values: Iterable<unknown>): string => Array.from(values, item).sort().join();

  function fields(value: object): string {
    const parts: string[] = [];
    for (const key of Object.keys(value).sort()) {
      const field = text((value as Record<string, unknown>)[key]);
      if (field !== undefined) parts.push(`${JSON.stringify(key)}:${field}`);
    }
    return `{${parts.join()}}`;
  }

  function content(value: object): string | undefined {
    if (Array.isArray(value)) return `[${Array.from(value, item).join()}]`;
    const prototype = Object.getPrototypeOf(value) as object | null;
    if (prototype === null || Object.getPrototypeOf(prototype) === null) return fields(value);
    if (types.isMap(value)) return `Map(${sorted(value)})`;
    if (types.isSet(value)) return `Set(${sorted(value)})`;
    if (types.isDate(value)) return `Date(${value.getTime()})`;
    if (types.isRegExp(value)) return `RegExp(${JSON.stringify(String(value))})`;
    if (value instanceof URL) return `URL(${JSON.stringify(value.href)})`;
    if (!ArrayBuffer.isView(value)) return opaque(value, fields);
    const bytes = Buffer.from(value.buffer, value.byteOffset, value.byteLength);
    return `${value.constructor.name}(${bytes.toString('base64')})`;
  }

  function text(value: unknown): string | undefined {
    if (value === undefined) return undefined;
    if (typeof value === 'function' || typeof value === 'symbol') return opaque(value, fields);
    if (typeof value === 'bigint') return `${value}n`;
    if (typeof value === 'number') return String(value);
    if (typeof value !== 'object' || value === null) return JSON.stringify(value);
    if (tangled.has(value) || parents.includes(value)) {
      for (const parent of parents) tangled.add(parent);
      return 'Cycle';
    }
    if (parents.push(value) > MAX_DEPTH) throw new RangeError(`a value nests deeper than ${MAX_DEPTH} levels`);
    const result = content(value);
    parents.pop();
    return result;
  }

  return item(root);
}

/** The default identity of a subscription or a publication. Class instances count as they do in JSON. */
export function keyOf(registration: unknown): string {
  return canonical(registration, (value, fields) => {
    if (typeof value !== 'object') return undefined;
    const { toJSON } = value as { toJSON?: unknown };
    return typeof toJSON === 'function' ? JSON.stringify(toJSON.call(value)) : fields(value!);
  });
}
