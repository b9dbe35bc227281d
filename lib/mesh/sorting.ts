import { codeOf, messageOf } from '../errors.js';
import { addTo } from '../state/engine/batcher.js';
import type { Context } from '../state/engine/machine.js';
import type { Answer, Directory } from './directory.js';
import { infoOf, type Member } from './member.js';
import { ownerOf } from './query/select.js';
import { type Item, type Outcome, type Parcel, type Route, Verb } from './wire.js';

const QUOTED_SIZE = 300;

function pick({ peers }: Answer, key: string | null): Member | undefined {
  return (key === null ? peers[Math.floor(Math.random() * peers.length)] : ownerOf(key, peers))?.member;
}

function pickAll(answer: Answer, key: string | null): Member[] {
  if (key === null && !answer.isRanked) return answer.peers.map(({ member }) => member);
  const member = pick(answer, key);
  return member ? [member] : [];
}

/** Sorts some routes of one sender by recipient, against the peers of one moment. */
export class Sorting {
  readonly #context: Context;
  readonly #directory: Directory;
  readonly #sender: Member;
  readonly #items = new Map<string, Item[]>();
  #last: [query: string, Answer] | undefined;

  constructor(context: Context, directory: Directory, sender: Member) {
    this.#context = context;
    this.#directory = directory;
    this.#sender = sender;
  }

  /** Whether the peers that are back already give a right answer, whoever else may still come. */
  isDecided([verb, , key]: Route, target: string): boolean {
    if (verb === Verb.dispatch) return this.#operator(target)?.pid === process.pid;
    const { plan, peers } = this.#answer(verb, target);
    if (peers.length === 0) return false;
    if (plan.application !== undefined && plan.clientId !== undefined) return true;
    return (verb === Verb.send || verb === Verb.address) && key === null && !plan.ranking && !plan.optional;
  }

  add([verb, , key, body, nonce, ticket]: Route, target: string): Outcome {
    const { namespace } = this.#sender;
    if (verb === Verb.dispatch) {
      const operator = this.#operator(target);
      if (operator) return this.#address(operator, [verb, body, target, ticket]);
      return ['NO_SUCH_OPERATION', `no peer in the namespace "${namespace}" defines the operation "${target}"`];
    }
    const answer = this.#answer(verb, target);
    if (verb === Verb.find) return JSON.stringify(pickAll(answer, key).map(infoOf));
    if (answer.peers.length === 0) {
      if (answer.plan.droppable && verb !== Verb.address && ticket === 0) return null;
      const who = verb === Verb.address ? 'no peer with an address' : 'no peer';
      return ['NO_ROUTE', `${who} in the namespace "${namespace}" matches ${target.slice(0, QUOTED_SIZE)}`];
    }
    if (verb === Verb.address) return pick(answer, key)!.address;
    const item: Item = [verb, body, nonce, ticket];
    if (verb === Verb.send) return this.#address(pick(answer, key)!, item);
    return pickAll(answer, key).map(member => this.#address(member, item)).length;
  }

  /** Sends one letter to each recipient. If one cannot be sent, the outcomes of what it held become that error. */
  post(outcomes: Outcome[]): Outcome[] {
    const { id, application, clientId } = this.#sender;
    for (const [to, items] of this.#items) {
      try {
        this.#context.send(to, ['parcel', [application, clientId, items] satisfies Parcel, id]);
      } catch (error) {
        const failure: Outcome = [String(codeOf(error)), messageOf(error)];
        const hadBroadcast = items.some(([verb]) => verb === Verb.broadcast);
        outcomes = outcomes.map(each => (each === to || (hadBroadcast && typeof each === 'number') ? failure : each));
      }
    }
    return outcomes;
  }

  #address({ id }: Member, item: Item): string {
    addTo(this.#items, id, item);
    return id;
  }

  #answer(verb: Verb, query: string): Answer {
    if (verb === Verb.address) return this.#directory.answerWithAddress(query);
    if (this.#last?.[0] !== query) this.#last = [query, this.#directory.answer(query)];
    return this.#last[1];
  }

  /** Any application's process may come to lead, so the oldest peer with the operation stands in if this one lacks it. */
  #operator(name: string): Member | undefined {
    const able = this.#directory.entries.filter(({ member }) => member.operations.includes(name));
    const own = able.find(({ member }) => member.pid === process.pid && member.host === this.#context.host);
    return (own ?? able[0])?.member;
  }
}
