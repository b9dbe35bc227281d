import { ClusterError } from '../errors.js';
import type { Caller, Context, Machine, Peer, PeerEvent, Watch } from '../state/engine/machine.js';
import type { Json } from '../state/json.js';
import { type Answer, Directory } from './directory.js';
import { infoOf, type Member, memberOf } from './member.js';
import type { Body } from './payload.js';
import { Watchers } from './presence.js';
import { ownerOf } from './query/select.js';

export type Verb = 'send' | 'broadcast' | 'find' | 'address' | 'dispatch';
/** For 'dispatch', `target` is the operation's name, and otherwise a query. With a ticket, a reply is awaited. */
export type Route = [
  verb: Verb,
  target: string,
  key: string | null,
  body?: Body,
  nonce?: string | null,
  ticket?: number,
];
/** `label` is a message's nonce, or an operation's name. */
export type Envelope = [application: string, clientId: string, body: Body, label: string | null, isBroadcast: boolean];

const QUOTED_SIZE = 300;

function noRoute([verb, query]: Route, { namespace }: Member): ClusterError {
  const who = verb === 'address' ? 'no peer with an address' : 'no peer';
  return new ClusterError('NO_ROUTE', `${who} in the namespace "${namespace}" matches ${query.slice(0, QUOTED_SIZE)}`);
}

/** Makes the session send the call again, once it has attached. */
function notAttached(): ClusterError {
  return new ClusterError('NOT_ATTACHED', 'the peer must join again');
}

function pick({ peers }: Answer, key: string | null): Member | undefined {
  return (key === null ? peers[Math.floor(Math.random() * peers.length)] : ownerOf(key, peers))?.member;
}

function pickAll(answer: Answer, key: string | null): Member[] {
  if (key === null && !answer.isRanked) return answer.peers.map(({ member }) => member);
  const member = pick(answer, key);
  return member ? [member] : [];
}

/** A leader's router. It stores nothing: it is an index of the registry. */
export class Routes implements Machine {
  readonly #context: Context;
  readonly #members = new Map<string, Member>();
  readonly #directories = new Map<string, Directory>();
  readonly #watchers = new Watchers();
  /** Each caller's last call that had to wait. Its later ones go behind it. */
  readonly #waiting = new Map<string, Promise<unknown>>();
  #onChange: (() => void)[] = [];
  #isRunning = false;

  constructor(context: Context) {
    this.#context = context;
  }

  apply(): void {}

  load(): void {}

  save(): [] {
    return [];
  }

  start(): void {
    this.#isRunning = true;
    for (const peer of this.#context.peers.values()) this.onPeer('join', peer);
  }

  stop(): void {
    this.#isRunning = false;
    this.#changed();
  }

  onPeer(event: PeerEvent, peer: Peer): void {
    if (!this.#isRunning) return;
    const before = this.#members.get(peer.id);
    const member = memberOf(peer);
    if (event === 'leave') this.#members.delete(peer.id);
    else this.#members.set(peer.id, member);
    if (member.hidden) return;
    const directory = this.#directory(member);
    if (event === 'leave') directory.delete(member);
    else directory.set(member);
    if (directory.entries.length > 0) this.#directories.set(member.namespace, directory);
    else this.#directories.delete(member.namespace);
    if (event !== 'move') this.#watchers.tell(before, event === 'leave' ? undefined : member);
    this.#changed();
  }

  watch(query: Json, caller: Caller, emit: (text: string) => void): Watch {
    const watcher = this.#member(caller);
    const present = this.#directory(watcher).entries.map(({ member }) => member);
    return this.#watchers.add(watcher.namespace, query as string, present, this.#context.recovering, emit);
  }

  call(request: unknown, caller: Caller): unknown {
    const earlier = this.#waiting.get(caller.id);
    const behind = this.#context.catchUp();
    if (!earlier && !behind && !this.#context.recovering) return this.#route(request as Route, this.#member(caller));
    const result = this.#routeAfter(Promise.all([earlier, behind]), request as Route, caller);
    const forget = (): unknown => this.#waiting.get(caller.id) === settled && this.#waiting.delete(caller.id);
    const settled: Promise<unknown> = Promise.allSettled([earlier, result]).then(forget);
    this.#waiting.set(caller.id, settled);
    return result;
  }

  async #routeAfter(turn: Promise<unknown>, route: Route, caller: Caller): Promise<unknown> {
    await turn;
    while (this.#isRunning && this.#context.recovering && !this.#isDecided(route, this.#member(caller))) {
      await Promise.race([this.#context.recovering, new Promise<void>(resolve => this.#onChange.push(resolve))]);
    }
    if (!this.#isRunning) throw notAttached();
    return this.#route(route, this.#member(caller));
  }

  /** Whether the peers that are back already give a right answer, whoever else may still come. */
  #isDecided(route: Route, sender: Member): boolean {
    const [verb, target, key] = route;
    if (verb === 'dispatch') return this.#operator(target, sender)?.pid === process.pid;
    const { plan, peers } = this.#answer(route, sender);
    if (peers.length === 0) return false;
    if (plan.application !== undefined && plan.clientId !== undefined) return true;
    return (verb === 'send' || verb === 'address') && key === null && !plan.ranking && !plan.optional;
  }

  #route(route: Route, sender: Member): unknown {
    const [verb, target, key] = route;
    if (verb === 'dispatch') {
      const operator = this.#operator(target, sender);
      if (operator) return this.#post(operator, route, sender);
      throw new ClusterError('NO_SUCH_OPERATION', `no peer in "${sender.namespace}" defines the operation "${target}"`);
    }
    const answer = this.#answer(route, sender);
    if (verb === 'find') return JSON.stringify(pickAll(answer, key).map(infoOf));
    if (answer.peers.length === 0) {
      if (!answer.plan.droppable || verb === 'address' || route[5] !== undefined) throw noRoute(route, sender);
      return verb === 'broadcast' ? 0 : undefined;
    }
    if (verb === 'broadcast') return pickAll(answer, key).map(member => this.#post(member, route, sender)).length;
    const member = pick(answer, key)!;
    return verb === 'address' ? member.address : this.#post(member, route, sender);
  }

  #post({ id }: Member, [verb, target, , body = '', nonce = null, ticket]: Route, sender: Member): string {
    const [topic, label] = verb === 'dispatch' ? ['operation', target] : ['message', nonce];
    const envelope: Envelope = [sender.application, sender.clientId, body, label, verb === 'broadcast'];
    this.#context.send(id, ticket === undefined ? [topic, envelope] : [topic, envelope, sender.id, ticket]);
    return id;
  }

  #answer([verb, query]: Route, sender: Member): Answer {
    const directory = this.#directory(sender);
    return verb === 'address' ? directory.answerWithAddress(query) : directory.answer(query);
  }

  /** Any application's process may come to lead, so the oldest peer with the operation stands in if this one lacks it. */
  #operator(name: string, sender: Member): Member | undefined {
    const able = this.#directory(sender).entries.filter(({ member }) => member.operations.includes(name));
    const near = able.filter(({ member }) => member.host === this.#context.host);
    return (near.find(({ member }) => member.pid === process.pid) ?? able[0])?.member;
  }

  #directory({ namespace }: Member): Directory {
    return this.#directories.get(namespace) ?? new Directory(namespace);
  }

  #member({ id }: Caller): Member {
    const member = this.#members.get(id);
    if (member) return member;
    if (!this.#context.isAttached(id)) throw notAttached();
    throw new ClusterError('STORE_FULL', 'this peer could not be registered, because the storage is full');
  }

  #changed(): void {
    for (const wake of this.#onChange.splice(0)) wake();
  }
}
