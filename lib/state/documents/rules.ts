import { ClusterError, messageOf } from '../../errors.js';
import { deepEqual, getOwn, isObject } from '../json.js';

/** Deterministic, and alters neither argument. json-immutability-helper's context is one. */
export interface Reducer<State, Spec> {
  /** Throws to refuse. */
  update(state: State, spec: Spec): State;
  combine?(specs: Spec[]): Spec;
}

/** Travels with a change to whoever has the document open at that moment. */
export type DocumentEvent = readonly [name: string, ...args: unknown[]];

export interface DocumentKind<State, Spec> {
  reducer: Reducer<State, Spec>;
  /** Refuses by throwing or by returning false. It may return the state, but not an altered one. */
  validate?(state: State): unknown;
}

/** Each refuses by throwing or by returning false. They may run more than once for one change. */
export interface Validators<State = unknown, Spec = unknown> {
  /** Top-level fields that may not be changed, added or removed. */
  readOnlyFields?: readonly string[];
  validateWriteSpec?(spec: Spec): unknown;
  validateWrite?(next: State, previous: State): unknown;
  validateEvent?(event: DocumentEvent): unknown;
}

export type Permission<State = unknown, Spec = unknown> = 'read' | 'write' | Validators<State, Spec>;

const VALIDATORS = ['readOnlyFields', 'validateWriteSpec', 'validateWrite', 'validateEvent'] as const;

/** Runs a user's check. The error has its message, and what it threw as the cause. */
function enforce(code: string, what: string, check: () => unknown): unknown {
  let verdict: unknown;
  try {
    verdict = check();
  } catch (cause) {
    throw new ClusterError(code, messageOf(cause), { cause });
  }
  if (verdict === false) throw new ClusterError(code, `${what} refused the change`);
  if (!(verdict instanceof Promise)) return verdict;
  verdict.catch(() => {});
  throw new ClusterError(code, `${what} must be synchronous`);
}

/** A misspelt permission must not pass for one that allows everything. */
export function checkPermission(permission: unknown): void {
  if (permission === 'read' || permission === 'write') return;
  const validators = isObject(permission) ? (permission as Validators) : {};
  if (VALIDATORS.some(name => validators[name]) && Array.isArray(validators.readOnlyFields ?? [])) return;
  throw new ClusterError(
    'BAD_ARGUMENT',
    `a permission is 'read', 'write' or an object with ${VALIDATORS.join(' or ')}`,
  );
}

export function checkEvents(events: unknown): asserts events is DocumentEvent[] {
  if (Array.isArray(events) && events.every(event => Array.isArray(event) && typeof event[0] === 'string')) return;
  throw new ClusterError('BAD_ARGUMENT', 'events are a list of [name, ...args]');
}

export function reduce<State, Spec>(reducer: Reducer<State, Spec>, state: State, spec: Spec): State {
  try {
    return reducer.update(state, spec);
  } catch (cause) {
    throw new ClusterError('SPEC_REFUSED', messageOf(cause), { cause });
  }
}

export function validate<State>(kind: Pick<DocumentKind<State, never>, 'validate'>, state: State): void {
  const verdict = kind.validate && enforce('INVALID_DOCUMENT', 'validate', () => kind.validate?.(state));
  if (verdict === undefined || verdict === true || deepEqual(verdict, state)) return;
  throw new ClusterError('INVALID_DOCUMENT', 'validate returned something other than the document that it was given');
}

/** The state after a change, unless the permission, the reducer or `validate` refuses it. */
export function decide<State, Spec>(
  kind: DocumentKind<State, Spec>,
  permission: Permission<State, Spec>,
  state: State,
  spec: Spec,
  events: readonly DocumentEvent[],
): State {
  if (permission === 'read') throw readOnly();
  const rules = permission === 'write' ? undefined : permission;
  if (rules) {
    for (const event of events) enforce('FORBIDDEN', 'validateEvent', () => rules.validateEvent?.(event));
    enforce('FORBIDDEN', 'validateWriteSpec', () => rules.validateWriteSpec?.(spec));
  }
  const next = reduce(kind.reducer, state, spec);
  validate(kind, next);
  if (!rules) return next;
  for (const field of rules.readOnlyFields ?? []) {
    const [before, after] = [state, next].map(value => (isObject(value) ? getOwn(value, field) : undefined));
    if (!deepEqual(before, after)) throw new ClusterError('FORBIDDEN', `the field "${field}" is read-only`);
  }
  enforce('FORBIDDEN', 'validateWrite', () => rules.validateWrite?.(next, state));
  return next;
}

export function readOnly(): ClusterError {
  return new ClusterError('FORBIDDEN', 'the document is open for reading only');
}
