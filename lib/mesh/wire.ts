import type { Body } from './payload.js';

export const Verb = { send: 0, broadcast: 1, dispatch: 2, find: 3, address: 4 } as const;
export type Verb = (typeof Verb)[keyof typeof Verb];

/**
 * What a peer asks of the router, in batches. `target` is a query, or the name of an operation to dispatch; in a batch,
 * '' repeats the one before. A ticket other than 0 means that a reply is awaited.
 */
export type Route = [verb: Verb, target: string, key: string | null, body: Body, nonce: string | null, ticket: number];

/** A route's result: the id of the peer that it went to, a count, the JSON of peers, an address, or null if dropped. */
export type Outcome = string | number | null | [code: string, message: string];

/** `label` is a message's nonce, or an operation's name. */
export type Item = [verb: Verb, body: Body, label: string | null, ticket: number];

/** The payload of a letter: what one batch had for one peer. */
export type Parcel = [application: string, clientId: string, items: Item[]];
