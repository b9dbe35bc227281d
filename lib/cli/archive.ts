import { createHash } from 'node:crypto';
import { ClusterError } from '../errors.js';
import { isObject, type JsonObject } from '../state/json.js';
import { checkFormat, FORMAT } from '../state/storage/storage.js';

/** The chunks of a snapshot, for each of the stores at one URL. */
export type Archive = Map<string, string[]>;

const KIND = 'cluster-baton export';
const MAX_FIRST_LINE = 4096;
const MAX_LINE = 2 ** 28;

function digestOf(archive: Archive): string {
  const hash = createHash('sha256');
  for (const [space, chunks] of archive) for (const chunk of chunks) hash.update(space).update(chunk);
  return hash.digest('hex');
}

/** JSON lines: a header, a line for each chunk, and a digest, without which a file is known to be cut short. */
export function* linesOf(archive: Archive): Iterable<string> {
  yield `${JSON.stringify({ kind: KIND, format: FORMAT, time: new Date() })}\n`;
  for (const [space, chunks] of archive) for (const chunk of chunks) yield `{"space":"${space}","chunk":${chunk}}\n`;
  yield `${JSON.stringify({ sha256: digestOf(archive) })}\n`;
}

function refusal(problem: string): ClusterError {
  return new ClusterError('BAD_EXPORT', `the input ${problem}; nothing was imported`);
}

const notAnExport = (): ClusterError => refusal('does not start as the UTF-8 JSON lines of "baton export" do');

/** Gives the lines that are not blank, with their numbers. */
async function* split(input: AsyncIterable<string>): AsyncIterable<[line: string, number: number]> {
  let [line, number, isFirst] = ['', 1, true];
  for await (const text of input) {
    for (const [index, part] of text.split('\n').entries()) {
      if (index > 0) {
        line = line.trim();
        if (line) yield [line, number];
        [line, number, isFirst] = ['', number + 1, isFirst && !line];
      }
      line += part;
      if (isFirst && line.length > MAX_FIRST_LINE) throw notAnExport();
      if (line.length > MAX_LINE) throw refusal(`has more than ${MAX_LINE} characters in line ${number}`);
    }
  }
  if (line.trim()) yield [line.trim(), number];
}

function parse(line: string): JsonObject {
  try {
    const record: unknown = JSON.parse(line);
    return isObject(record) ? record : {};
  } catch {
    return {};
  }
}

/** The digest is of the values, so a file whose spacing, escapes or line ends were changed on its way is still good. */
export async function readArchive(input: AsyncIterable<string>): Promise<Archive> {
  const archive: Archive = new Map();
  let [hasBegun, hasEnded] = [false, false];
  for await (const [line, number] of split(input)) {
    const { kind, format, space, chunk, sha256 } = parse(line);
    if (hasEnded) throw refusal(`goes on after the end of the export, in line ${number}`);
    if (!hasBegun) {
      if (kind !== KIND) throw notAnExport();
      checkFormat('the export', Number(format));
      hasBegun = true;
    } else if (typeof space === 'string' && Array.isArray(chunk)) {
      if (!archive.has(space)) archive.set(space, []);
      archive.get(space)!.push(JSON.stringify(chunk));
    } else if (typeof sha256 !== 'string') throw refusal(`is damaged or cut short in line ${number}`);
    else if (sha256.toLowerCase() === digestOf(archive)) hasEnded = true;
    else throw refusal('does not match its digest, so it has been changed or damaged');
  }
  if (!hasEnded) throw refusal(hasBegun ? 'is cut short' : 'is empty');
  return archive;
}
