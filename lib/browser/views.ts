import type { TreeFollower } from '../state/tree/view.js';
import type { Link } from './link.js';
import type { News } from './protocol.js';

interface Followed {
  root: string;
  follower: TreeFollower;
  /** Whether a request for it is waiting, which is sent again by itself. */
  isAsking: boolean;
  /** The link's `breaks` at the last snapshot. */
  filledAt?: number;
}

/** The subtrees that a client listens to. Each new connection asks for them again. */
export class Views {
  readonly #link: Link;
  readonly #followed = new Map<number, Followed>();
  #count = 0;

  constructor(link: Link) {
    this.#link = link;
  }

  open(root: string, follower: TreeFollower): { ready: Promise<void>; readonly stale: boolean; close(): void } {
    const [link, all, view] = [this.#link, this.#followed, ++this.#count];
    const followed: Followed = { root, follower, isAsking: false };
    all.set(view, followed);
    const ready = this.#ask(view, followed);
    ready.catch(() => all.delete(view));
    return {
      ready,
      get stale() {
        return link.stale || followed.filledAt !== link.breaks || !all.has(view);
      },
      close() {
        if (all.delete(view)) link.requests.add({ unlisten: view }, true).catch(() => {});
      },
    };
  }

  /** A view that is refused now stays stale, and is asked for again on the next connection. */
  reopen(report: (error: Error) => void): void {
    for (const [view, followed] of this.#followed) if (!followed.isAsking) this.#ask(view, followed).catch(report);
  }

  receive(news: Extract<News, { view: number }>): void {
    const followed = this.#followed.get(news.view);
    if (!followed) return;
    if ('changes' in news) return followed.follower.changes(news.changes);
    followed.filledAt = this.#link.breaks;
    followed.follower.snapshot(news.snapshot);
  }

  async #ask(view: number, followed: Followed): Promise<void> {
    followed.isAsking = true;
    try {
      await this.#link.requests.add({ listen: followed.root, view }, followed.filledAt !== undefined);
    } finally {
      followed.isAsking = false;
    }
  }
}
