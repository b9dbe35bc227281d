import { Packr } from 'msgpackr';
import { MAX_RECORD_KEYS } from './survey.js';

export const MAX_SHAPES = 1024;
const MAX_SHAPE_LENGTH = 4096;
/** A shape earns its place by coming back, so objects with ever-new keys never fill the table. */
const SIGHTINGS_TO_ADMIT = 4;
/** msgpackr remembers the keys of refused shapes too; past this many characters it starts afresh. */
const MAX_REFUSED_LENGTH = 256 * 1024;

/**
 * The key lists of one sender's common objects, which then travel as a number and their values.
 * The table only grows and is sent apart from the values. So encoded bytes are valid on any connection at any later
 * time, and a failed encode leaves nothing inconsistent.
 */
export class ShapeTable {
  readonly shapes: string[][] = [];
  readonly #sightings = new Map<string, number>();
  #refusedLength = 0;
  #packr: Packr | undefined;

  get packr(): Packr {
    if (this.#packr && this.#refusedLength < MAX_REFUSED_LENGTH) return this.#packr;
    this.#refusedLength = 0;
    this.#sightings.clear();
    return (this.#packr = new Packr({
      structures: [...this.shapes],
      maxSharedStructures: MAX_SHAPES,
      maxOwnStructures: 0,
      shouldShareStructure: keys => this.#admit(keys),
    }));
  }

  #admit(keys: string[]): boolean {
    const signature = keys.join();
    const worthwhile = keys.length <= MAX_RECORD_KEYS && signature.length <= MAX_SHAPE_LENGTH;
    // One place stays free, because msgpackr stops asking once the table is full.
    if (worthwhile && this.shapes.length < MAX_SHAPES - 1) {
      const sightings = (this.#sightings.get(signature) ?? 0) + 1;
      if (sightings >= SIGHTINGS_TO_ADMIT) return this.shapes.push([...keys]) > 0;
      this.#sightings.set(signature, sightings);
    }
    this.#refusedLength += signature.length + 16;
    return false;
  }
}
