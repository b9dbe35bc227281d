import Base from 'sdk-base';
import { ClusterError } from '../errors.js';
import type { CallOptions } from './call.js';
import { type Delegate, makeDelegate } from './delegates.js';
import { emitGuarded } from './guard.js';
import { Member, type Recipe } from './member.js';

/** How copies of this package, and cluster-client, close each other's clients. */
export const CLOSE = Symbol.for('ClusterClient#close');
/** The number changes when `Internals` does. */
const INTERNALS = Symbol.for('cluster-baton:client:1');

interface Internals {
  member: Member;
  withOptions(options: CallOptions): object;
}

export function internalsOf(client: unknown, caller: string): Internals {
  const internals = (client as Partial<Record<symbol, Internals>> | undefined)?.[INTERNALS];
  if (internals) return internals;
  throw new ClusterError('BAD_ARGUMENT', `${caller} takes what create() returned, or an APIClientBase's _client`);
}

const INSTANCE_FIELDS = new Set(['options', 'await', 'awaitFirst']);

/** What `create()` returns. */
export class ClusterClient extends Base {
  readonly #member: Member;

  /** Whether every client has a member of this name. */
  static has(this: void, name: string): boolean {
    return name in ClusterClient.prototype || INSTANCE_FIELDS.has(name);
  }

  constructor(recipe: Recipe, overrides: ReadonlyMap<string, unknown>, undelegated: ReadonlyMap<string, string>) {
    const { settings, methods } = recipe;
    // Applications log and dump their options.
    super({ ...settings, secret: undefined });
    this.setMaxListeners(settings.maxListeners);
    const member = (this.#member = new Member(this, recipe));
    const delegates = new Map(methods.map(method => [method.name, makeDelegate(member, method)]));

    const define = (name: string | symbol, value: unknown, enumerable: boolean): unknown =>
      Object.defineProperty(this, name, { value, enumerable, writable: true, configurable: true });
    for (const [method, fix] of undelegated) {
      const refuse = (): never => {
        throw new ClusterError('NOT_DELEGATED', `${method} is not delegated: ${fix}`, { ...member.site, method });
      };
      define(method, refuse, false);
    }
    for (const [name, delegate] of delegates) define(name, (...args: unknown[]) => delegate(args, undefined), true);
    for (const [name, value] of overrides) define(name, value, true);
    const withOptions = viewMaker(this, delegates, [...undelegated.keys(), ...overrides.keys()]);
    define(INTERNALS, { member, withOptions } satisfies Internals, false);
  }

  get isClusterClientLeader(): boolean {
    const { settings, election } = this.#member;
    return settings.singleMode || election.term?.role === 'leader';
  }

  override emit(event: string | symbol, ...args: unknown[]): boolean {
    return emitGuarded(this, event, args, error => this.#member.settings.logger.error(error));
  }

  /** Replaces what sdk-base's own `error` listener does, which is to write to the console. */
  _defaultErrorHandler(error: unknown): void {
    if (this.listenerCount('error') === 1) this.#member.settings.logger.error(error);
  }

  close(): Promise<void> {
    return this.#member.close();
  }

  [CLOSE](): Promise<void> {
    return this.#member.close();
  }
}

/** A view is made for each call in common use, so its methods come from one prototype for each client. */
function viewMaker(client: object, delegates: Map<string, Delegate>, others: string[]): Internals['withOptions'] {
  const OPTIONS = Symbol('options');
  class View {
    readonly [OPTIONS]: CallOptions;
    constructor(options: CallOptions) {
      this[OPTIONS] = options;
    }
  }
  for (const name of others)
    Object.defineProperty(View.prototype, name, { get: () => Reflect.get(client, name) as unknown });
  for (const [name, delegate] of delegates) {
    Object.defineProperty(View.prototype, name, {
      get(this: View) {
        return (...args: unknown[]): unknown => delegate(args, this[OPTIONS]);
      },
    });
  }
  return options => new View(options);
}
