import { ClusterError } from '../errors.js';
import { MAX_CHANGE_SIZE, MAX_DEPTH } from '../state/json.js';

/** All but `connections` are for one connection. Times are in milliseconds. */
export interface Limits {
  /** Bytes in a client's frame. A larger one is refused; at eight times the size the connection is closed. 1 MiB. */
  frameSize: number;
  /** Levels of nesting in a frame. A deeper one is refused. 64. */
  depth: number;
  /** Frames a second, each 16 KiB of a frame or its answer counting as one more. The rest wait unread. 1,000. */
  rate: number;
  /** Frames at the store, counted in the same way. The rest wait unread. 256. */
  unanswered: number;
  /** Bytes of changes that a client has not read. Past it the connection is cut, and the next starts afresh. 8 MiB. */
  backlog: number;
  /** Subtrees listened to. One more is refused. 100. */
  views: number;
  /** One more is refused with status 503. 10,000. */
  connections: number;
  /** For the token and `authorize` together. 10,000. */
  authorizeTimeout: number;
  /** Silence before a ping. 25,000. */
  pingInterval: number;
  /** Silence after a ping before the connection is cut. 30,000. */
  pongTimeout: number;
  /** How long a connection may take to close before it is cut. 5,000. */
  closeTimeout: number;
}

const DEFAULTS: Limits = {
  frameSize: 2 ** 20,
  depth: 64,
  rate: 1000,
  unanswered: 256,
  backlog: 8 * 2 ** 20,
  views: 100,
  connections: 10_000,
  authorizeTimeout: 10_000,
  pingInterval: 25_000,
  pongTimeout: 30_000,
  closeTimeout: 5000,
};
const CEILINGS: Partial<Limits> = { frameSize: MAX_CHANGE_SIZE, depth: MAX_DEPTH };

export function checkLimits(given: Partial<Limits> = {}): Limits {
  const limits = { ...DEFAULTS };
  for (const [name, value] of Object.entries(given) as [keyof Limits, number | undefined][]) {
    if (!Object.hasOwn(DEFAULTS, name)) {
      throw new ClusterError('BAD_ARGUMENT', `there is no limit "${name}", only ${Object.keys(DEFAULTS).join(', ')}`);
    }
    if (value === undefined) continue;
    const most = CEILINGS[name] ?? 2 ** 31 - 1;
    if (!Number.isInteger(value) || value < 1 || value > most) {
      throw new ClusterError('BAD_ARGUMENT', `limits.${name} must be a whole number from 1 to ${most}`);
    }
    limits[name] = value;
  }
  return limits;
}
