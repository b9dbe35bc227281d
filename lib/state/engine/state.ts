import { setImmediate as nextTurn } from 'node:timers/promises';
import { ClusterError, codeOf, messageOf } from '../../errors.js';
import type { Json } from '../json.js';
import { type SavedWriters, Writers } from '../writers.js';
import type { Machine } from './machine.js';
import type { Outcome, Request } from './writer.js';

const MAX_WRITERS = 10_000;
const CHUNK_SIZE = 2 ** 19;

/** Everything that the log determines: the machines, and which requests they have had. */
export class State {
  readonly machines = new Map<string, Machine>();
  writers = new Writers(MAX_WRITERS);

  machine(name: string): Machine {
    const machine = this.machines.get(name);
    if (machine) return machine;
    throw new ClusterError(
      'STORE_FORMAT',
      `the store holds "${name}", which this release lacks: upgrade cluster-baton`,
    );
  }

  /** Applies a request unless it is a repeat. Either way, gives the answer for its writer. */
  apply([writer, seq, at, heard, peer, commands]: Request, time: number): string | Error {
    const earlier = this.writers.recall(writer, seq, at);
    if (earlier !== undefined) return earlier;
    const outcomes: Outcome[] = [];
    for (let index = 0; index < commands.length; index += 2) {
      const machine = this.machine(commands[index] as string);
      try {
        const result = machine.apply(commands[index + 1] as Json, peer, time);
        if (result !== undefined) outcomes.push([index / 2, result]);
      } catch (error) {
        const code = codeOf(error);
        outcomes.push([index / 2, typeof code === 'string' ? code : 'REFUSED', messageOf(error)]);
      }
    }
    const answer = outcomes.length > 0 ? JSON.stringify(outcomes) : '';
    this.writers.record(writer, seq, at, answer, heard);
    return answer;
  }

  /** Each chunk is a JSON list: the name of a machine, then records. Other work gets a turn between chunks. */
  async save(): Promise<string[]> {
    const chunks = [JSON.stringify(['writers', this.writers.save()])];
    for (const [name, machine] of this.machines) {
      let records = [`"${name}"`];
      let size = 0;
      for (const record of machine.save()) {
        const text = JSON.stringify(record);
        records.push(text);
        if ((size += text.length) < CHUNK_SIZE) continue;
        chunks.push(`[${records.join()}]`);
        [records, size] = [[`"${name}"`], 0];
        await nextTurn();
      }
      if (size > 0) chunks.push(`[${records.join()}]`);
    }
    return chunks;
  }

  load(chunk: string): void {
    const [name, ...records] = JSON.parse(chunk) as [string, ...Json[]];
    if (name === 'writers') {
      this.writers = new Writers(MAX_WRITERS, records[0] as SavedWriters);
      return;
    }
    const machine = this.machine(name);
    for (const record of records) machine.load(record);
  }
}
