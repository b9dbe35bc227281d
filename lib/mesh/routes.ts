import { ClusterError } from '../errors.js';
import {
  type Caller,
  type Context,
  type Machine,
  notAttached,
  type Peer,
  type PeerEvent,
  type Watch,
} from '../state/engine/machine.js';
import type { Json } from '../state/json.js';
import { Directory } from './directory.js';
import { type Member, memberOf } from './member.js';
import { Watchers } from './presence.js';
import { Sorting } from './sorting.js';
import type { Outcome, Route } from './wire.js';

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

  call(request: unknown, caller: Caller): Outcome[] | Promise<Outcome[]> {
    const routes = request as Route[];
    const earlier = this.#waiting.get(caller.id);
    const behind = this.#context.catchUp();
    if (!earlier && !behind && !this.#context.recovering) return this.#route(routes, 0, caller);
    const result = this.#routeAfter(Promise.all([earlier, behind]), routes, caller);
    const forget = (): unknown => this.#waiting.get(caller.id) === settled && this.#waiting.delete(caller.id);
    const settled: Promise<unknown> = Promise.allSettled([earlier, result]).then(forget);
    this.#waiting.set(caller.id, settled);
    return result;
  }

  async #routeAfter(turn: Promise<unknown>, routes: Route[], caller: Caller): Promise<Outcome[]> {
    await turn;
    if (!this.#isRunning) throw notAttached();
    const outcomes = this.#route(routes, 0, caller);
    while (outcomes.length < routes.length) {
      await Promise.race([this.#context.recovering, new Promise<void>(resolve => this.#onChange.push(resolve))]);
      if (this.#isRunning && this.#members.has(caller.id))
        outcomes.push(...this.#route(routes, outcomes.length, caller));
      else if (outcomes.length === 0) throw notAttached();
      else
        while (outcomes.length < routes.length)
          outcomes.push(['LEADER_LOST', 'the leader closed before it could route']);
    }
    return outcomes;
  }

  /** Routes from `start` on, and stops early at one that must wait for peers to come back. */
  #route(routes: Route[], start: number, caller: Caller): Outcome[] {
    const sender = this.#member(caller);
    const sorting = new Sorting(this.#context, this.#directory(sender), sender);
    const isRecovering = this.#context.recovering !== undefined;
    const outcomes: Outcome[] = [];
    let target = '';
    for (let index = 0; index < routes.length; index++) {
      const route = routes[index]!;
      target = route[1] || target;
      if (index < start) continue;
      if (isRecovering && !sorting.isDecided(route, target)) break;
      outcomes.push(sorting.add(route, target));
    }
    return sorting.post(outcomes);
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
