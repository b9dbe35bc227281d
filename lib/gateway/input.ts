import { isObject, type JsonObject } from '../state/json.js';
import type { Limits } from './limits.js';
import { Refusal } from './refusals.js';

const [QUOTE, BACKSLASH, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('"\\[]{}');

export function badFrame(message: string): Refusal {
  return new Refusal('BAD_FRAME', message);
}

function isDeeper(data: Buffer, limit: number): boolean {
  let depth = 0;
  for (let at = 0; at < data.length; at++) {
    const byte = data[at];
    if (byte === QUOTE) {
      while (++at < data.length && data[at] !== QUOTE) if (data[at] === BACKSLASH) at++;
    } else if (byte === CLOSE_LIST || byte === CLOSE_OBJECT) depth--;
    else if ((byte === OPEN_LIST || byte === OPEN_OBJECT) && ++depth > limit) return true;
  }
  return false;
}

/** The refusal of a frame that is past a limit, found without the cost of parsing it. */
export function findExcess(data: Buffer, { frameSize, depth }: Limits): Refusal | undefined {
  if (data.length > frameSize) return new Refusal('TOO_LARGE', `a frame has at most ${frameSize} bytes`);
  return isDeeper(data, depth) ? new Refusal('TOO_LARGE', `a frame is at most ${depth} levels deep`) : undefined;
}

/** The id of a frame that has not been parsed. Both clients put it last. */
export function finalId(data: Buffer): number | undefined {
  const found = /[{,]"id":(\d{1,15})}$/.exec(data.subarray(-32).toString('latin1'));
  return found ? Number(found[1]) : undefined;
}

/** Anything but an object counts as an empty one, which neither protocol accepts. */
export function parseFrame(text: string): JsonObject {
  try {
    const frame: unknown = JSON.parse(text);
    return isObject(frame) ? frame : {};
  } catch {
    throw badFrame('Invalid JSON');
  }
}
