/** Hands the entries that this process has just stored to its own reader, without reading them back. */
export class Tail {
  #entries: string[] = [];
  #wake: (() => void) | undefined;
  #closed = false;

  push(entry: string): void {
    this.#entries.push(entry);
    this.#wake?.();
  }

  async take(): Promise<string[]> {
    if (this.#entries.length === 0 && !this.#closed) await new Promise<void>(resolve => (this.#wake = resolve));
    this.#wake = undefined;
    return this.#entries.splice(0);
  }

  close(): void {
    this.#closed = true;
    this.#wake?.();
  }
}
