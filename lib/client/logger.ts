export interface Logger {
  info(message: string, ...args: unknown[]): void;
  warn(message: string, ...args: unknown[]): void;
  error(messageOrError: unknown, ...args: unknown[]): void;
}

let loaded: Logger | undefined;

/** egg-logger takes longer to load than all the rest, so it waits for the first line. */
function load(): Logger {
  const { EggConsoleLogger } = require('egg-logger') as typeof import('egg-logger');
  return (loaded ??= new EggConsoleLogger());
}

export const defaultLogger: Logger = {
  info: (...args) => load().info(...args),
  warn: (...args) => load().warn(...args),
  error: (...args) => load().error(...args),
};
