/**
 * What a batch packet carries. Each message has a `kind`, an `id`, a `tag`, an `amount` and perhaps a value.
 * A call's `tag` is the method's place in the list that the follower sent when it joined.
 */
export const Kind = {
  // From a follower.
  /** value: the arguments. amount: ms until the caller gives up, or 0. */
  Call: 1,
  Oneway: 2,
  Stream: 3,
  Status: 4,
  Cancel: 5,
  /** amount: how much more of a stream the consumer can take. */
  Credit: 6,
  /** value: [key, registration]. */
  Subscribe: 7,
  Unsubscribe: 8,
  /** value: an event's name. amount: 1 to start, 0 to stop. */
  Listen: 9,

  // From a leader.
  Result: 16,
  /** With id 0, an error that belongs to no call. */
  Failure: 17,
  Item: 18,
  Push: 19,
  /** The real client refused subscription `id`. value: the error. */
  Dropped: 20,
  /** value: [name, ...arguments]. */
  Event: 21,
  /** Every call up to `id` has been started. */
  Started: 22,
  Ready: 23,
  /** value: why the real client did not start. */
  NotReady: 24,
  /** No call after `id` will ever be started here. */
  Leaving: 25,
  Gap: 26,

  // From either.
  /** value: the keys of the sender's next record shape. */
  Shape: 32,
  Ping: 33,
  Pong: 34,
} as const;

export type Kind = (typeof Kind)[keyof typeof Kind];
export type CallKind = (typeof Kind)['Call' | 'Oneway' | 'Stream' | 'Status'];

/** Set in a call's `tag` when its last argument is a trace carrier. */
export const TRACED = 0x8000;

/** How much of a stream may be on its way or unread. An item costs its bytes plus `ITEM_COST`. */
export const STREAM_WINDOW = 2 ** 20;
export const ITEM_COST = 1024;
