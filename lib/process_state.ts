/** What copies of this package in one process share. The key's number changes when any of it changes shape. */
export interface ProcessState {
  /** The call whose real method is on the stack. */
  job: { readonly signal: AbortSignal } | undefined;
  /** The real clients of single mode, by channel name. */
  singles: Map<string, unknown[]>;
}

const KEY = Symbol.for('cluster-baton:state:1');

export const processState = ((globalThis as Record<symbol, unknown>)[KEY] ??= {
  job: undefined,
  singles: new Map(),
} satisfies ProcessState) as ProcessState;
