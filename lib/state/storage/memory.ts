import type { Storage } from './storage.js';
import { Tail } from './tail.js';

/** Keeps nothing: the state lives in the leader's machines, and ends with them. */
export async function openMemory(): Promise<Storage> {
  const tail = new Tail();
  let head = 0;
  return {
    volatile: true,
    snapshot: async () => ({ position: 0, chunks: [] }),
    head: async () => head,
    read: () => tail.take(),
    async append(entry) {
      head++;
      tail.push(entry);
    },
    async compact() {},
    close: async () => tail.close(),
  };
}
