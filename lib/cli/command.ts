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
