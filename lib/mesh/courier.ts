import { ClusterError } from '../errors.js';
import { Batcher } from '../state/engine/batcher.js';
import type { Settler } from '../state/engine/mailroom.js';
import { checkDelay, type Session } from '../state/engine/session.js';
import { type Body, decodePayload } from './payload.js';
import type { PackedQuery } from './query/pack.js';
import type { Outcome, Route, Verb } from './wire.js';

/** A request has no settler here: its ticket stands for it in the mailroom. */
type Errand = [Route, Settler | undefined];

const REPLY_TIMEOUT = 10_000;
/** About what a route weighs besides its text. */
const OVERHEAD = 128;

/** Takes a peer's messages to the router, a tick's worth in one call. */
export class Courier {
  readonly #session: Session;
  readonly #batcher = new Batcher<Errand>((errands, size) => this.#deliver(errands, size));

  constructor(session: Session) {
    this.#session = session;
  }

  send(route: Route): Promise<Outcome> {
    return new Promise((resolve, reject) => this.#add(route, { resolve, reject }));
  }

  /** `make` may throw, which rejects the promise. */
  ask(make: () => Route, timeout = REPLY_TIMEOUT): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const route = make();
      const settler = { resolve: (body: unknown) => resolve(decodePayload(body as Body)), reject };
      route[5] = this.#session.mailroom.expect(settler, checkDelay('timeout', timeout));
      this.#add(route, undefined);
    });
  }

  /** A question that changes nothing, and so is put to the next leader if this one dies. */
  lookUp(verb: Verb, [query, key]: PackedQuery): Promise<string> {
    this.#batcher.flush();
    return new Promise((resolve, reject) => {
      this.#deliver([[[verb, query, key, '', null, 0], { resolve, reject }]], query.length, true);
    });
  }

  #add(route: Route, settler: Settler | undefined): void {
    this.#batcher.add([route, settler], route[1].length + route[3].length + OVERHEAD);
  }

  #deliver(errands: Errand[], size: number, isLookUp = false): void {
    let target = '';
    const routes = errands.map(([route]) => {
      if (route[1] === target) route[1] = '';
      else target = route[1];
      return route;
    });
    this.#session.call('routes', routes, { size, ordered: isLookUp, repeatable: isLookUp }).then(
      outcomes => errands.forEach((errand, index) => this.#settle(errand, (outcomes as Outcome[])[index]!)),
      (error: unknown) => errands.forEach(errand => this.#fail(errand, error)),
    );
  }

  #settle(errand: Errand, outcome: Outcome): void {
    if (Array.isArray(outcome)) this.#fail(errand, new ClusterError(outcome[0], outcome[1]));
    else if (errand[1]) errand[1].resolve(outcome);
    else this.#session.mailroom.sentTo(errand[0][5], outcome as string);
  }

  #fail([route, settler]: Errand, error: unknown): void {
    if (settler) settler.reject(error);
    else this.#session.mailroom.fail(route[5], error);
  }
}
