import type { ParseArgsConfig } from 'node:util';

export type Flags = Record<string, string | boolean | (string | boolean)[] | undefined>;

/** One verb of `baton`. */
export interface Command {
  /** What follows the verb, such as `URL TOPIC [VALUE]`. */
  usage: string;
  /** The rest of `baton VERB --help`: what it does, then its flags. */
  help: string;
  flags?: ParseArgsConfig['options'];
  /** The least and the most positional arguments. */
  arity: readonly [least: number, most: number];
  /** Resolves to the exit code. `signal` fires on SIGINT, SIGTERM or a closed standard output. */
  run(args: string[], flags: Flags, signal: AbortSignal): Promise<number>;
}

export const Exit = { ok: 0, failed: 1, usage: 2, notFound: 3 } as const;

/** Thrown by a command whose arguments make no sense; it exits with `Exit.usage`. */
export class UsageError extends Error {}

/** Text from another process, with everything that could steer a terminal written as an escape. */
export function plainText(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu,
    c => `\\u${c.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** Tells the user something on standard error, and returns `code`. */
export function complain(code: number, message: string): number {
  process.stderr.write(`baton: ${plainText(message)}\n`);
  return code;
}

/** The value of `--name`, if given. Throws unless it is a whole number from `least` to `most`. */
export function wholeFlag(flags: Flags, name: string, least: number, most: number): number | undefined {
  const given = flags[name];
  if (given === undefined) return undefined;
  const value = /^\s*\d+\s*$/.test(String(given)) ? Number(given) : NaN;
  if (value >= least && value <= most) return value;
  throw new UsageError(`--${name} must be a whole number from ${least} to ${most}, not "${String(given)}"`);
}

/** Lines in which the cells of `rows` are aligned. The last of each is left as it is, so it may be of any width. */
export function columns(
  rows: readonly (readonly string[])[],
  pad: 'padEnd' | 'padStart' = 'padEnd',
  gap = '  ',
): string[] {
  const widths: number[] = [];
  for (const row of rows) row.slice(0, -1).forEach((cell, at) => (widths[at] = Math.max(widths[at] ?? 0, cell.length)));
  return rows.map(row => row.map((cell, at) => cell[pad](widths[at] ?? 0)).join(gap));
}
