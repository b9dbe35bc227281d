import { ClusterError } from '../../errors.js';

export const MAX_KEY_LENGTH = 1024;
const PEERS = 'peer/';

/** The root, '', can be read and listened to but not written. */
export function checkKey(key: unknown, { root = false } = {}): asserts key is string {
  if (typeof key !== 'string') throw new ClusterError('BAD_KEY', `a key must be a string, not ${typeof key}`);
  if (key.length > MAX_KEY_LENGTH) throw new ClusterError('BAD_KEY', `a key has at most ${MAX_KEY_LENGTH} characters`);
  if (key === '' ? !root : key.startsWith('/') || key.endsWith('/') || key.includes('//')) {
    throw new ClusterError('BAD_KEY', `the key "${key}" has an empty segment; write it like "cfg/port"`);
  }
}

/** Whether `key` is `root` or below it. */
export function covers(root: string, key: string): boolean {
  return root === '' || (key.startsWith(root) && (key.length === root.length || key[root.length] === '/'));
}

export function parentOf(key: string): string {
  return key.slice(0, Math.max(key.lastIndexOf('/'), 0));
}

export function homeOf(peer: string): string {
  return PEERS + peer;
}

/** Replaces a leading `this` with the peer's own place in the tree. A guest has none. */
export function expandKey(key: string, peer: string | undefined): string {
  if (!covers('this', key)) return key;
  if (peer === undefined) throw new ClusterError('PRIVATE_KEY', `a guest has no keys of its own, such as "${key}"`);
  return homeOf(peer) + key.slice('this'.length);
}

/** The name of the peer that a key lives and dies with. */
export function ownerOf(key: string): string | undefined {
  if (!key.startsWith(PEERS)) return undefined;
  const end = key.indexOf('/', PEERS.length);
  return key.slice(PEERS.length, end < 0 ? undefined : end);
}

export function isVisible(key: string, peer: string | undefined): boolean {
  const owner = ownerOf(key);
  return owner === undefined || owner === peer || covers(`${homeOf(owner)}/public`, key);
}

export function checkVisible(key: string, peer: string | undefined): void {
  if (!isVisible(key, peer)) throw new ClusterError('PRIVATE_KEY', `"${key}" is private to another peer`);
}
