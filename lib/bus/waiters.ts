/** Those who wait for one kind of news, each for a limited time. */
export class Waiters<News = never> {
  readonly #wakers = new Set<(news?: News) => void>();

  /** Resolves at the next `wake`, or to undefined after `ms`. */
  wait(ms: number): Promise<News | undefined> {
    return new Promise(resolve => {
      const wake = (news?: News): void => {
        clearTimeout(timer);
        this.#wakers.delete(wake);
        resolve(news);
      };
      const timer = setTimeout(wake, ms);
      this.#wakers.add(wake);
    });
  }

  wake(news?: News): void {
    for (const wake of this.#wakers) wake(news);
  }
}
