import { ClusterError, messageOf } from '../errors.js';
import { detached } from './parcel.js';

/** Half of the backlog at which Redis hangs up on a subscriber. A broker's own limit may be lower. */
export const MAX_BYTES = 16 * 1024 * 1024;
const MAX_DEPTH = 1000;

/** What a waiting message counts for in a bounded queue: its text, and about what it costs to hold. */
export function weightOf(topic: string, text: string | Buffer): number {
  return topic.length + text.length + 64;
}

export function tooLarge(bytes: number, limit: number, whose: string): string {
  return `the message takes ${bytes} bytes, and ${whose} is ${limit} bytes`;
}

interface Loss {
  path: string;
  what: string;
}

/** The first part of `value` that would not come back from JSON. */
function findLoss(value: unknown, depth: number): Loss | undefined {
  if (typeof value === 'string' || typeof value === 'boolean' || value === null) return undefined;
  if (typeof value === 'number') return Number.isFinite(value) ? undefined : { path: '', what: String(value) };
  if (typeof value !== 'object') return { path: '', what: value === undefined ? 'undefined' : `a ${typeof value}` };
  if (depth > MAX_DEPTH) throw new RangeError(`it is circular, or nested more than ${MAX_DEPTH} deep`);

  if (Array.isArray(value)) {
    for (let index = 0; index < value.length; index++) {
      const loss = findLoss(value[index], depth + 1);
      if (loss) return { path: `[${index}]${loss.path}`, what: loss.what };
    }
    return undefined;
  }
  const fields = value as Record<string, unknown>;
  if (typeof fields.toJSON === 'function' && !(value instanceof Date) && !Buffer.isBuffer(value)) {
    return findLoss(fields.toJSON(), depth + 1);
  }
  if (Object.getPrototypeOf(value) !== Object.prototype) {
    const type = Object.prototype.toString.call(value).slice(8, -1);
    if (type !== 'Object') return { path: '', what: `of type ${Buffer.isBuffer(value) ? 'Buffer' : type}` };
  }
  for (const key in fields) {
    const field = fields[key];
    // An undefined field reads the same once it is left out.
    const loss = field === undefined ? undefined : findLoss(field, depth + 1);
    if (loss && Object.hasOwn(fields, key)) return { path: `.${key}${loss.path}`, what: loss.what };
  }
  return undefined;
}

export function encode(value: unknown): string {
  let text: string;
  try {
    const loss = findLoss(value, 0);
    if (loss) throw new TypeError(`value${loss.path} is ${loss.what}, which JSON does not keep`);
    text = JSON.stringify(value);
  } catch (cause) {
    throw new ClusterError('UNSENDABLE', `cannot publish the value: ${messageOf(cause)}`, { cause });
  }
  if (text.length > MAX_BYTES / 3 && Buffer.byteLength(text) > MAX_BYTES) {
    throw new ClusterError('MESSAGE_TOO_LARGE', tooLarge(Buffer.byteLength(text), MAX_BYTES, "the bus's limit"));
  }
  return text;
}

/** Other programs publish on the same broker, so text that is not JSON is a string. */
export function decode(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return detached(text);
  }
}
