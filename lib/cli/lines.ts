import type { Readable } from 'node:stream';

/** The lines of `input`, as many at a time as have come. Throws `tooLong()` once an unfinished one is over `longest`. */
export async function* lineBatches(
  input: Readable,
  separator: string | RegExp,
  longest: number,
  tooLong: () => Error,
): AsyncGenerator<string[]> {
  let rest = '';
  for await (const chunk of input.setEncoding('utf8') as AsyncIterable<string>) {
    const lines = chunk.split(separator);
    lines[0] = rest + lines[0]!;
    rest = lines.pop()!;
    yield lines;
    if (rest.length > longest) throw tooLong();
  }
  yield [rest];
}
