/** What an error is about. Each field that is given becomes a field of the error. */
export interface ErrorDetails {
  cause?: unknown;
  /** Replaces `ClusterError`, for the names that cluster-client's users already test for. */
  name?: string;
  channel?: string;
  port?: number;
  pid?: number;
  method?: string;
}

/** Every error that this package makes. Test `code`: `instanceof` does not survive a socket or a second copy. */
export class ClusterError<Code extends string = string> extends Error {
  readonly code: Code;
  declare readonly channel?: string;
  declare readonly port?: number;
  declare readonly pid?: number;
  declare readonly method?: string;

  constructor(code: Code, message: string, { cause, name = 'ClusterError', ...about }: ErrorDetails = {}) {
    super(message, cause === undefined ? undefined : { cause });
    this.name = name;
    this.code = code;
    Object.assign(this, about);
  }
}

/** The message of anything that can be thrown. */
export function messageOf(thrown: unknown): string {
  const message = (thrown as { message?: unknown } | undefined)?.message ?? thrown;
  return typeof message === 'string' ? message : `a thrown ${typeof thrown}`;
}

/** The `code` of anything that can be thrown. */
export function codeOf(thrown: unknown): unknown {
  return (thrown as { code?: unknown } | undefined)?.code;
}
