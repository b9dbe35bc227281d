import type Base from 'sdk-base';

interface ReadyState {
  _ready: boolean;
  _readyError: unknown;
  _readyCallbacks: unknown[];
}

/** sdk-base keeps a ready error for good, and would hand it to every later callback. */
export function becomeReady(base: Base): void {
  (base as unknown as ReadyState)._readyError = null;
  base.ready(true);
}

/** Fails `ready()`, without the `error` event that sdk-base emits when nobody is waiting. */
export function failReadyQuietly(base: Base, error: Error): void {
  const state = base as unknown as ReadyState;
  if (state._readyCallbacks.length > 0) base.ready(error);
  else Object.assign(state, { _ready: false, _readyError: error });
}

/** Reports when an event gets its first listener and loses its last. sdk-base's own `error` listener does not count. */
export function watchListeners(base: Base, onChange: (event: string | symbol, wanted: boolean) => void): void {
  const [builtIn] = base.listeners('error');
  const isUnheard = (event: string | symbol): boolean =>
    event !== 'newListener' && event !== 'removeListener' && base.listeners(event).every(other => other === builtIn);
  const install = (): void => {
    base.off('newListener', added).off('removeListener', removed);
    base.on('newListener', added).on('removeListener', removed);
  };
  const added = (event: string | symbol): unknown => isUnheard(event) && onChange(event, true);
  const removed = (event: string | symbol): unknown => isUnheard(event) && onChange(event, false);
  const removeAll = base.removeAllListeners.bind(base);
  const value = (...event: [] | [string | symbol]): Base => {
    removeAll(...event);
    install();
    return base;
  };
  Object.defineProperty(base, 'removeAllListeners', { value, writable: true, configurable: true });
  install();
}
