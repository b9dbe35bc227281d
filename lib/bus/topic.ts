import { ClusterError } from '../errors.js';

/** Low enough for every broker, even with each byte escaped. */
const MAX_BYTES = 1024;
const MAX_LEVELS = 128;

/** Nearly every real topic: short, ASCII, and nothing that needs a closer look. */
const ORDINARY = /^[\w/.:-]{1,127}$/;
/** An MQTT broker hangs up on these. */
const UNPRINTABLE = /[\p{Cc}\p{Cs}\p{Noncharacter_Code_Point}]/u;

function refusal(what: string, name: string, problem: string): ClusterError {
  return new ClusterError('BAD_TOPIC', `the ${what} ${JSON.stringify(name.slice(0, 80))} ${problem}`);
}

function levelsOf(name: unknown, what: string): string[] {
  if (typeof name !== 'string' || !name) throw new ClusterError('BAD_TOPIC', `a ${what} must be a non-empty string`);
  if (Buffer.byteLength(name) > MAX_BYTES) throw refusal(what, name, `is longer than ${MAX_BYTES} bytes`);
  if (UNPRINTABLE.test(name)) throw refusal(what, name, 'holds a control character or invalid Unicode');
  const levels = name.split('/');
  if (levels.length > MAX_LEVELS) throw refusal(what, name, `has more than ${MAX_LEVELS} levels`);
  return levels;
}

export function hasWildcard(pattern: string): boolean {
  return /[+#]/.test(pattern);
}

export function checkTopic(topic: string): void {
  if (typeof topic === 'string' && ORDINARY.test(topic)) return;
  if (levelsOf(topic, 'topic').includes('*') || hasWildcard(topic)) {
    throw refusal('topic', topic, 'holds a wildcard, which only a subscription may');
  }
}

/** The pattern with `+` for each whole-level `*`. */
export function normalPattern(pattern: string): string {
  const levels = levelsOf(pattern, 'pattern');
  for (const [index, level] of levels.entries()) {
    if (level.length > 1 && hasWildcard(level)) throw refusal('pattern', pattern, 'must give + or # a whole level');
    if (level === '#' && index < levels.length - 1) throw refusal('pattern', pattern, 'may have # only at its end');
  }
  return levels.map(level => (level === '*' ? '+' : level)).join('/');
}
