import { ClusterError } from '../../errors.js';
import type { Caller, Context, Machine, Peer, PeerEvent, Watch } from '../engine/machine.js';
import { noSuchPeer } from '../engine/peers.js';
import type { Json } from '../json.js';
import { TreeData, type Undo } from './data.js';
import { checkVisible, covers, homeOf, isVisible, ownerOf } from './keys.js';
import type { Operation, TreeChange, TreeEntry } from './operations.js';
import { plan } from './plan.js';
import { Sizes } from './sizes.js';
import { Watchers } from './watchers.js';

/** A key that a peer has a hold on until it leaves. */
export type Claim = readonly [verb: 'link' | 'compute', key: string];
export type TreeCommand =
  | Operation<Json>
  | Claim
  | readonly [verb: 'unlink' | 'uncompute', key: string]
  | readonly [verb: 'batch', operations: Operation<Json>[], guest: boolean];
export type TreeRequest =
  | [verb: 'get' | 'entries', key: string, guest: boolean]
  | [verb: 'transient', key: string, guest: boolean, value: Json];
export type TreeTopic = [root: string, guest: boolean];
export type Found = { value?: Json; owner?: string };

type TreeRecord = TreeEntry | [key: string, index: number, items: Json[]] | { peer: string; claim: Claim };

/** A long list is saved in slices, so that no one record has to hold it. */
const SLICE = 1000;

export class TreeMachine implements Machine {
  readonly #context: Context;
  readonly #data = new TreeData();
  readonly #sizes = new Sizes(this.#data);
  readonly #watchers = new Watchers();
  /** The keys that each peer is linked to, by its id. */
  readonly #links = new Map<string, Set<string>>();
  /** The id of the peer that answers each computed key. */
  readonly #computed = new Map<string, string>();

  constructor(context: Context) {
    this.#context = context;
  }

  apply(stored: Json, sender: string): void {
    const command = stored as unknown as TreeCommand;
    switch (command[0]) {
      case 'batch':
        return this.#batch(command[1], command[2] ? undefined : sender);
      case 'link':
      case 'unlink':
        return this.#link(command[0] === 'link', command[1], sender);
      case 'compute':
        return this.#compute(command[1], sender);
      case 'uncompute':
        if (this.#computed.get(command[1]) === sender) this.#computed.delete(command[1]);
        return;
      default:
        this.#run(command, sender);
        return this.#watchers.finish();
    }
  }

  onPeer(event: PeerEvent, { id, name }: Peer): void {
    if (event !== 'leave') return;
    // The peer itself is not told: if it is still there, it will put its keys back from its own replica.
    this.#clearHome(homeOf(name), undefined, name);
    for (const key of this.#links.get(id) ?? []) {
      if (Array.isArray(this.#data.values.get(key))) this.#change(plan(this.#data, ['removeAll', key, name]));
    }
    this.#links.delete(id);
    for (const [key, owner] of this.#computed) if (owner === id) this.#computed.delete(key);
    this.#watchers.finish();
  }

  call(request: unknown, caller: Caller): Found | TreeEntry[] | undefined {
    const [verb, key, guest, value] = request as TreeRequest;
    const name = guest ? undefined : caller.name;
    if (verb === 'entries') return this.#entries(key, name);
    checkVisible(key, name);
    if (verb === 'get') return { value: this.#data.values.get(key), owner: this.#computed.get(key) };
    const change: TreeChange = { type: 'set', key, value: value as Json, transient: true };
    this.relayed(change);
    this.#context.relay('tree', change);
    return undefined;
  }

  relayed(change: unknown): void {
    this.#watchers.gather(change as TreeChange);
    this.#watchers.finish();
  }

  watch(topic: Json, caller: Caller, emit: (text: string) => void): Watch {
    const [root, guest] = topic as TreeTopic;
    const name = guest ? undefined : caller.name;
    return { snapshot: this.#entries(root, name), stop: this.#watchers.add(root, name, emit) };
  }

  *save(): Iterable<TreeRecord> {
    for (const entry of this.#data.values) {
      const [key, value] = entry;
      if (!Array.isArray(value) || value.length <= SLICE) yield entry;
      else
        for (let index = 0; index < value.length; index += SLICE) yield [key, index, value.slice(index, index + SLICE)];
    }
    for (const [peer, keys] of this.#links) for (const key of keys) yield { peer, claim: ['link', key] };
    for (const [key, peer] of this.#computed) yield { peer, claim: ['compute', key] };
  }

  load(stored: Json): void {
    const record = stored as TreeRecord;
    if (!Array.isArray(record)) {
      const [verb, key] = record.claim;
      if (verb === 'link') this.#linksOf(record.peer).add(key);
      else this.#computed.set(key, record.peer);
    } else if (record.length === 2) this.#data.set(record[0], record[1]);
    else this.#data.apply({ type: 'splice', key: record[0], index: record[1], count: 0, items: record[2] });
  }

  #entries(root: string, name: string | undefined): TreeEntry[] {
    if (root !== homeOf(ownerOf(root) ?? '')) checkVisible(root, name);
    return this.#data.entries(root).filter(([key]) => isVisible(key, name));
  }

  #batch(operations: Operation<Json>[], sender: string | undefined): void {
    const undo: Undo = [];
    try {
      for (const operation of operations) this.#run(operation, sender, undo);
    } catch (error) {
      for (const step of undo.reverse()) step();
      this.#watchers.finish(false);
      throw error;
    }
    this.#watchers.finish();
  }

  #run(operation: Operation<Json>, sender: string | undefined, undo?: Undo): void {
    const [verb, key] = operation;
    this.#checkWritable(key, sender);
    if (verb === 'removeTree' && key === homeOf(ownerOf(key) ?? '')) return this.#clearHome(key, undo);
    this.#change(plan(this.#data, operation), undo);
  }

  /** Other peers hear nothing of a home itself, so its public part goes in a change of its own. */
  #clearHome(home: string, undo?: Undo, except?: string): void {
    for (const key of [`${home}/public`, home]) this.#change(plan(this.#data, ['removeTree', key]), undo, except);
  }

  #change(change: TreeChange | undefined, undo?: Undo, except?: string): void {
    if (!change) return;
    this.#sizes.admit(change, undo);
    this.#watchers.gather(change, except);
    if (change.type === 'removeTree') this.#watchers.gatherBelow(change.key, this.#data, except);
    this.#data.apply(change, undo);
  }

  #checkWritable(key: string, sender: string | undefined): void {
    if (this.#computed.size > 0 && this.#computed.has(key)) {
      throw new ClusterError('KEY_TAKEN', `"${key}" is computed by a peer, so it cannot be written`);
    }
    if (!covers('peer', key)) return;
    const owner = ownerOf(key);
    if (owner === undefined) throw new ClusterError('PRIVATE_KEY', `"${key}" holds the keys of all peers`);
    const peer = this.#context.peers.named(owner);
    if (!peer || peer.id !== sender) checkVisible(key, undefined);
    if (!peer) throw noSuchPeer(owner);
  }

  #link(on: boolean, key: string, sender: string): void {
    const { name } = this.#peer(sender);
    const list = this.#data.values.get(key);
    if (!on) this.#run(['removeAll', key, name], sender);
    else if (!Array.isArray(list) || !list.includes(name)) this.#run(['splice', key, -1, 0, name], sender);
    this.#linksOf(sender)[on ? 'add' : 'delete'](key);
    this.#watchers.finish();
  }

  #compute(key: string, sender: string): void {
    if (this.#computed.get(key) === this.#peer(sender).id) return;
    this.#checkWritable(key, sender);
    if (this.#data.values.has(key))
      throw new ClusterError('KEY_TAKEN', `"${key}" holds a value, so it cannot be computed`);
    this.#computed.set(key, sender);
  }

  #peer(id: string): Peer {
    const peer = this.#context.peers.get(id);
    if (!peer) throw noSuchPeer(id);
    return peer;
  }

  #linksOf(id: string): Set<string> {
    if (!this.#links.has(id)) this.#links.set(id, new Set());
    return this.#links.get(id)!;
  }
}
