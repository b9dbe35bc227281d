// Stored queues are replayed through these, so changing either changes the stored format.

/** The finalizer of MurmurHash3: each bit of the input flips about half of the output. */
export function scramble(word: number): number {
  word = Math.imul(word ^ (word >>> 16), 0x85ebca6b);
  word = Math.imul(word ^ (word >>> 13), 0xc2b2ae35);
  return word ^ (word >>> 16);
}

export function hashOf(text: string, seed: number): number {
  let hash = scramble(seed + 1);
  for (let index = 0; index < text.length; index++) hash = scramble(hash ^ text.charCodeAt(index));
  return hash;
}
