/** Calls a user's listener. What it throws is an uncaught exception, as with any event, but upsets nothing here. */
export function guarded<Args extends unknown[]>(listener: (...args: Args) => unknown, ...args: Args): void {
  try {
    listener(...args);
  } catch (error) {
    queueMicrotask(() => {
      throw error;
    });
  }
}
