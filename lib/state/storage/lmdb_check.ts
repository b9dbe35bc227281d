import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import { endianness } from 'node:os';

// The layout of LMDB's data version 2 on a 64-bit, little-endian machine.
const STAMP = 0x2_beef_c0den;
const HEADER = 24;
const PAGE = { flags: 18, lower: 20, upper: 22 };
const META = { stamp: 24, pageSize: 48, freeRoot: 88, mainRoot: 136, lastPage: 144, transaction: 152, size: 168 };
const NODE = { flags: 4, keySize: 6, size: 8 };
const [BRANCH, LEAF, OVERFLOW] = [1, 2, 4];
const HAS_OVERFLOW = 1;
const NO_PAGE = 2 ** 64;

function numberAt(bytes: Buffer, offset: number): number {
  return Number(bytes.readBigUInt64LE(offset));
}

function demand(condition: boolean, fault: string): void {
  if (!condition) throw new RangeError(fault);
}

function walk(fd: number): void {
  const { size } = fstatSync(fd);
  const read = (position: number, length: number): Buffer => {
    const bytes = Buffer.allocUnsafe(length);
    demand(position + length <= size && readSync(fd, bytes, 0, length, position) === length, 'it has been cut short');
    return bytes;
  };
  const readMeta = (position: number): Buffer => {
    const meta = read(position, META.size);
    demand(meta.readBigUInt64LE(META.stamp) === STAMP, "it does not start as LMDB's files do");
    return meta;
  };
  const first = readMeta(0);
  const pageSize = first.readUInt32LE(META.pageSize);
  const second = readMeta(pageSize);
  const lead = numberAt(second, META.transaction) - numberAt(first, META.transaction);
  demand(Math.abs(lead) <= 1 && second.readUInt32LE(META.pageSize) === pageSize, 'its two headers disagree');
  const meta = lead > 0 ? second : first;
  const lastPage = numberAt(meta, META.lastPage);
  demand(lastPage * pageSize < 2 * size + 2 ** 30, 'its header is wrong');

  const pages = new Set([META.freeRoot, META.mainRoot].map(root => numberAt(meta, root)));
  pages.delete(NO_PAGE);
  for (const number of pages) {
    const fault = `page ${number} is wrong`;
    const page = read(number * pageSize, pageSize);
    const [kind, lower] = [page.readUInt8(PAGE.flags), page.readUInt16LE(PAGE.lower)];
    demand(numberAt(page, 0) === number && number <= lastPage && (kind === BRANCH || kind === LEAF), fault);
    demand(lower >= (kind === BRANCH ? 2 : 0) && lower <= page.readUInt16LE(PAGE.upper), fault);
    for (let pointer = 0; pointer < lower; pointer += 2) {
      const node = HEADER + page.readUInt16LE(HEADER + pointer);
      const data = node + NODE.size + page.readUInt16LE(node + NODE.keySize);
      const [length, flags] = [page.readUInt32LE(node), page.readUInt16LE(node + NODE.flags)];
      if (kind === BRANCH) {
        const child = page.readUIntLE(node, 6);
        demand(data <= pageSize && !pages.has(child), fault);
        pages.add(child);
      } else if (flags === HAS_OVERFLOW) {
        const start = numberAt(page, data);
        demand(start * pageSize + HEADER + length <= size, 'it has been cut short');
        const header = read(start * pageSize, HEADER);
        demand(numberAt(header, 0) === start && header.readUInt8(PAGE.flags) === OVERFLOW, `page ${start} is wrong`);
      } else demand(flags === 0 && data + length <= pageSize, fault);
    }
  }
}

/**
 * What is wrong with the structure of an LMDB file, if anything. LMDB maps its file and trusts every pointer in it,
 * so a damaged one would crash the process instead of giving an error.
 */
export function findDamage(file: string): string | undefined {
  if (endianness() !== 'LE' || !process.arch.endsWith('64')) return undefined;
  const fd = openSync(file, 'r');
  const { mtimeMs } = fstatSync(fd);
  try {
    walk(fd);
    return undefined;
  } catch (error) {
    // Pages move under a backup while a leader writes, and that leader has checked the file.
    if (fstatSync(fd).mtimeMs !== mtimeMs) return undefined;
    if (error instanceof RangeError) return 'code' in error ? 'a pointer leads out of its page' : error.message;
    throw error;
  } finally {
    closeSync(fd);
  }
}
