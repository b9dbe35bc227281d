import { ClusterError } from '../../errors.js';
import type { Json } from '../json.js';
import type { Origin } from '../writers.js';

/** As stored. `commands` alternates the name of a machine and a command for it. */
export type Request = [writer: string, seq: number, at: number, heard: number, peer: string, commands: Json[]];
/** What one command of a request came to, if it was not plain success. */
export type Outcome = [index: number, result: unknown] | [index: number, code: string, message: string];
/** Stores a request, given as JSON, and resolves to the JSON of its outcomes, or to '' if there are none. */
export type Submit = (writer: string, seq: number, text: string) => Promise<string>;

interface Settler {
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

/** A request is cut at either size, so that the leader can start on it while the next is being made. */
const REQUEST_COMMANDS = 128;
const REQUEST_SIZE = 2 ** 18;

function settle(settlers: Settler[], outcomes: string): void {
  for (const outcome of outcomes ? (JSON.parse(outcomes) as Outcome[]) : []) {
    if (outcome.length === 2) settlers[outcome[0]]?.resolve(outcome[1]);
    else settlers[outcome[0]]?.reject(new ClusterError(outcome[1], outcome[2]));
  }
  for (const settler of settlers) settler.resolve(undefined);
}

/** Gathers the commands of one turn into numbered requests. */
export class Writer {
  readonly #id: string;
  readonly #submit: Submit;
  readonly #unanswered = new Set<number>();
  #seq = 0;
  #heard = 0;
  #commands = '';
  #settlers: Settler[] = [];

  constructor(id: string, submit: Submit) {
    this.#id = id;
    this.#submit = submit;
  }

  /** `command` is JSON text. With an `origin` it travels alone, under that writer's number instead of ours. */
  write(machine: string, command: string, origin?: Origin): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const text = `"${machine}",${command}`;
      if (origin) {
        this.flush();
        void this.#send({ ...origin, writer: `for ${origin.writer}` }, 0, text, [{ resolve, reject }]);
        return;
      }
      const count = this.#settlers.push({ resolve, reject });
      this.#commands += count === 1 ? text : `,${text}`;
      if (count === REQUEST_COMMANDS || this.#commands.length >= REQUEST_SIZE) this.flush();
      else if (count === 1) queueMicrotask(() => this.flush());
    });
  }

  flush(): void {
    if (this.#settlers.length === 0) return;
    const [seq, commands, settlers] = [++this.#seq, this.#commands, this.#settlers];
    this.#commands = '';
    this.#settlers = [];
    this.#unanswered.add(seq);
    void this.#send({ writer: this.#id, seq }, this.#heard, commands, settlers).then(() => {
      this.#unanswered.delete(seq);
      while (this.#heard < this.#seq && !this.#unanswered.has(this.#heard + 1)) this.#heard++;
    });
  }

  #send({ writer, seq, at = Date.now() }: Origin, heard: number, commands: string, settlers: Settler[]): Promise<void> {
    const text = `[${JSON.stringify(writer)},${seq},${at},${heard},"${this.#id}",[${commands}]]`;
    return this.#submit(writer, seq, text).then(
      outcomes => settle(settlers, outcomes),
      error => settlers.forEach(settler => settler.reject(error)),
    );
  }
}
