export const MAX_SHAPES = 1024;
/** An object with more keys, or longer ones, is taken for a dictionary. */
const MAX_KEYS = 128;
const MAX_KEY_LENGTH = 64;
/** Past this many keys that led to no shape, they are all forgotten. */
const MAX_STRAY_KEYS = 4096;

/** msgpackr renames this key as it reads. */
export const UNFIT_KEY = '__proto__';

/** Writes how msgpackr refers to a shape, in one byte or two, and returns the next position. */
export function writeShape(shape: number, bytes: Buffer, at: number): number {
  bytes[at++] = shape < 32 ? 0x40 + shape : 0x60 + (shape & 31);
  if (shape >= 32) bytes[at++] = (shape >> 5) - 1;
  return at;
}

/** One key in a tree of key lists. */
class Branch {
  readonly key: string;
  readonly depth: number;
  /** The number of the shape that ends here, or -1. */
  shape = -1;
  sightings = 0;
  /** The branch last taken from here, which is usually taken again. */
  recent: Branch | undefined = undefined;
  readonly next = new Map<string, Branch>();

  constructor(key: string, depth: number) {
    this.key = key;
    this.depth = depth;
  }

  grow(key: string): Branch {
    const branch = this.next.get(key) ?? new Branch(key, this.depth + 1);
    this.next.set(key, branch);
    return branch;
  }
}

/**
 * The key lists of one sender's common objects, which then travel as a number and their values.
 * The table only grows and is sent apart from the values. So encoded bytes are valid on any connection at any later
 * time, and a failed encode leaves nothing inconsistent.
 */
export class ShapeTable {
  readonly shapes: string[][] = [];
  #root = new Branch('', 0);
  #strayKeys = 0;

  /**
   * The number of an object's shape, or -1. Each sighting teaches the tree one more key, so a shape earns its place
   * by coming back, and objects with ever-new keys never fill the table.
   */
  find(object: object): number {
    let branch = this.#root;
    for (const key in object) {
      let next = branch.recent;
      if (next === undefined || next.key !== key) {
        next = branch.next.get(key);
        if (next === undefined) return this.#learn(branch, key);
        branch.recent = next;
      }
      branch = next;
    }
    if (branch.shape < 0 && ++branch.sightings > 2 && this.shapes.length < MAX_SHAPES) {
      branch.shape = this.shapes.push(Object.keys(object)) - 1;
    }
    return branch.shape;
  }

  #learn(branch: Branch, key: string): number {
    const isWorthwhile = branch.depth < MAX_KEYS && key.length <= MAX_KEY_LENGTH && this.shapes.length < MAX_SHAPES;
    if (isWorthwhile && key !== UNFIT_KEY) {
      branch.grow(key);
      if (++this.#strayKeys > MAX_STRAY_KEYS) this.#prune();
    }
    return -1;
  }

  #prune(): void {
    this.#root = new Branch('', 0);
    this.#strayKeys = 0;
    this.shapes.forEach((keys, shape) => {
      keys.reduce((branch, key) => branch.grow(key), this.#root).shape = shape;
    });
  }
}
