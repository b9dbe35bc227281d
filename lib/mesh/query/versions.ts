interface Version {
  /** Major, minor and patch; 0 where the text leaves one out. */
  numbers: string[];
  prerelease: string[];
  isComplete: boolean;
}

const VERSION = /^v?(\d+)(?:\.(\d+)(?:\.(\d+)(?:-([\da-z.-]+))?(?:\+[\da-z.-]+)?)?)?$/i;
const DIGITS = /^\d+$/;

function parse(text: string): Version | undefined {
  const parts = VERSION.exec(text);
  if (!parts) return undefined;
  const [, major = '0', minor = '0', patch, prerelease] = parts;
  return { numbers: [major, minor, patch ?? '0'], prerelease: prerelease?.split('.') ?? [], isComplete: !!patch };
}

function compareText(a: string, b: string): number {
  return a < b ? -1 : a > b ? 1 : 0;
}

/** Exact at any length: an id of 19 digits does not fit a number. */
function compareDigits(a: string, b: string): number {
  const width = Math.max(a.length, b.length);
  return compareText(a.padStart(width, '0'), b.padStart(width, '0'));
}

function compareIdentifiers(a: string, b: string): number {
  if (a === b) return 0;
  if (DIGITS.test(a)) return DIGITS.test(b) ? compareDigits(a, b) : -1;
  return DIGITS.test(b) ? 1 : compareText(a, b);
}

function compareLists(a: string[], b: string[]): number {
  for (let index = 0; index < a.length && index < b.length; index++) {
    const order = compareIdentifiers(a[index]!, b[index]!);
    if (order !== 0) return order;
  }
  return a.length - b.length;
}

export function isVersion(value: unknown): value is string {
  return typeof value === 'string' && VERSION.test(value);
}

/** Below 0 if `a` comes first, and NaN if the two have no order. Versions follow the precedence of SemVer 2.0. */
export function compare(a: unknown, b: unknown): number {
  if (typeof a === 'number' && typeof b === 'number') return a - b;
  if (typeof a !== 'string' || typeof b !== 'string') return NaN;
  const [x, y] = [parse(a), parse(b)];
  if (!x || !y) return x?.isComplete || y?.isComplete ? NaN : compareText(a, b);
  return (
    compareLists(x.numbers, y.numbers) ||
    Number(y.prerelease.length > 0) - Number(x.prerelease.length > 0) ||
    compareLists(x.prerelease, y.prerelease)
  );
}
