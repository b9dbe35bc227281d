import type { Encoded } from '../protocol/encoded.js';
import type { Method } from '../protocol/link.js';

export interface Publication {
  readonly method: Method;
  /** The registration as it was when published. */
  readonly payload: Encoded;
}

const MAX_PUBLICATIONS = 20_000;

/** What one client has published and not withdrawn, oldest first. It is sent again to each new leader. */
export class Publications {
  readonly #byKey = new Map<string, Publication>();
  /** Kept between evictions: a new iterator would have to step over every deleted entry again. */
  #oldest: MapIterator<string> | undefined;
  #hasWarned = false;
  #size = 0;
  readonly #maxSize: number;
  readonly #warn: (message: string) => void;

  constructor(maxSize: number, warn: (message: string) => void) {
    this.#maxSize = maxSize;
    this.#warn = warn;
  }

  add(key: string, publication: Publication): void {
    this.withdraw(key, publication.method);
    this.#byKey.set(`${publication.method.index} ${key}`, publication);
    this.#size += publication.payload.size;
    while (this.#byKey.size > MAX_PUBLICATIONS || (this.#size > this.#maxSize && this.#byKey.size > 1)) {
      if (!this.#hasWarned) {
        const kept = `the newest ${MAX_PUBLICATIONS} publications, up to maxBacklogSize,`;
        this.#warn(`only ${kept} are sent to a new leader: use invoke for messages`);
      }
      this.#hasWarned = true;
      this.#delete((this.#oldest ??= this.#byKey.keys()).next().value!);
    }
  }

  withdraw(key: string, method: Method): void {
    // An iterator that is left standing pins every table that the map outgrows.
    if (this.#delete(`${method.index} ${key}`)) this.#oldest = undefined;
  }

  all(): Publication[] {
    return [...this.#byKey.values()];
  }

  #delete(key: string): boolean {
    this.#size -= this.#byKey.get(key)?.payload.size ?? 0;
    return this.#byKey.delete(key);
  }
}
