import { ClusterError, codeOf, messageOf } from '../errors.js';
import type { Origin } from '../state/index.js';

/** An error whose message was written for the client. */
export class Refusal extends ClusterError {}

/** All that a client learns of an error from the store, whose own message may quote anything. */
const TEXTS = new Map<unknown, string>([
  ['FORBIDDEN', 'the change is not allowed'],
  ['SPEC_REFUSED', 'the change does not apply to the document'],
  ['INVALID_DOCUMENT', 'the change would make the document invalid'],
  // shared-reducer's word for it.
  ['NO_SUCH_DOCUMENT', 'Deleted'],
  ['BAD_VALUE', 'the change or its result is too deep, or is not plain JSON'],
  ['TOO_LARGE', 'the change or its result is too large'],
  ['NOT_APPLIED', 'the change was not applied'],
  ['UNCONFIRMED', 'the store gave no answer; a change may or may not have been applied'],
  ['LEADER_LOST', 'the store changed its leader; the value may or may not have been passed on'],
  ['BACKLOG_FULL', 'the store is too busy'],
  ['CHECK_FAILED', 'a key does not hold the expected value'],
  ['NOT_A_LIST', 'the key does not hold a list'],
  ['NOT_AN_OBJECT', 'the key does not hold an object'],
  ['PRIVATE_KEY', 'the key is private to a peer'],
  ['KEY_TAKEN', 'the key is computed by a peer'],
  ['NO_SUCH_PEER', 'the peer that the key belongs to has left'],
]);
const INTERNAL = { error: 'Internal error', code: 'INTERNAL' };

export function isExpected(error: unknown): boolean {
  return error instanceof Refusal || TEXTS.has(codeOf(error));
}

/** What the client is told. The application's own message passes only if its error has `expose: true`. */
export function explain(error: unknown): { error: string; code: string } {
  if (!isExpected(error)) return INTERNAL;
  const { code, cause, message } = error as ClusterError;
  if (error instanceof Refusal) return { error: message, code };
  const isExposed = (cause as { expose?: unknown } | undefined)?.expose === true;
  return { error: isExposed ? messageOf(cause) : TEXTS.get(code)!, code };
}

/** A repeat that the grant does not allow may have been applied under an earlier grant. */
export function notGranted(cause: ClusterError, origin?: Origin): ClusterError {
  if (origin?.at === undefined) return cause;
  return new Refusal(
    'UNCONFIRMED',
    'a change was sent again that the grant does not allow; it may or may not have been applied',
    { cause },
  );
}

/** Runs a check of the client's own input, whose complaint can therefore go back to it. */
export function checked<Result>(check: () => Result): Result {
  try {
    return check();
  } catch (cause) {
    throw new Refusal(String(codeOf(cause)), messageOf(cause), { cause });
  }
}
