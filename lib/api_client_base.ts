import Base from 'sdk-base';
import { build } from './client/builder.js';
import { CLOSE } from './client/cluster_client.js';
import { close } from './client/controls.js';
import { emitGuarded } from './client/guard.js';
import { defaultLogger } from './client/logger.js';
import type { DelegateOptions } from './client/methods.js';
import type { ClusterOptions } from './client/options.js';
import { becomeReady, failReadyQuietly, watchListeners } from './client/sdk_base.js';
import type { Client, ClientBase, DataClientClass, Delegated, IfUntyped, Untyped } from './client/types.js';
import { ClusterError, codeOf } from './errors.js';
import type { DelegateKind } from './protocol/link.js';

export interface APIClientOptions {
  /** Builds `_client` instead of this package's `cluster`; egg passes its own. */
  cluster?(this: void, DataClient: never, options?: never): unknown;
  /** The name of a method that makes this client ready, instead of `_client` becoming so. */
  initMethod?: string;
  /** The whole object is given to the constructor of `DataClient`. */
  [option: string]: Untyped;
}

/** How each method is delegated: a kind such as `'invoke'`, or a kind and its options. */
export type Delegates = Record<string, string | readonly (string | DelegateOptions)[]>;

type InstanceOf<Real> = Real extends DataClientClass ? InstanceType<Real> : Real;

type ChosenBy<Real, Kinds> = {
  [Name in keyof Kinds]: Kinds[Name] extends DelegateKind
    ? Delegated<Real, Name, Kinds[Name]>
    : Kinds[Name] extends readonly [infer Kind extends DelegateKind, (infer Options)?]
      ? Delegated<Real, Name, Kind, Options>
      : never;
};

interface AnyBuilder {
  delegate(from: string, ...how: unknown[]): unknown;
  create(options: unknown): unknown;
}

/**
 * A base for a client with logic of its own in every process, in front of one shared `DataClient`.
 * `Real` is that class or its instance type; `Kinds` repeats `delegates`, to type the methods listed there.
 * Without `Real`, `_client` and the result of `close` are untyped, as subclasses written for cluster-client expect.
 */
export class APIClientBase<Real = Untyped, Kinds = object> extends Base {
  declare protected readonly _client: IfUntyped<
    Real,
    Untyped,
    Client<InstanceOf<Real>, ChosenBy<InstanceOf<Real>, Kinds>>
  >;

  /** The getters below are read here, before a subclass's own fields exist. */
  constructor(options?: APIClientOptions) {
    super(options);
    const { cluster = build, initMethod } = this.options as APIClientOptions;
    const builder = cluster(this.DataClient as never, this.clusterOptions as never) as AnyBuilder;
    for (const [name, how] of Object.entries(this.delegates)) builder.delegate(name, ...[how].flat());
    const client = builder.create(this.options) as ClientBase;
    this._client = client as never;

    const forwarders = new Map<string | symbol, (...args: unknown[]) => unknown>();
    watchListeners(this, (event, wanted) => {
      const old = forwarders.get(event);
      if (old) client.removeListener(event, old);
      if (!wanted) return void forwarders.delete(event);
      const forward = (...args: unknown[]): unknown => this.emit(event, ...args);
      forwarders.set(event, forward);
      client.on(event, forward);
    });
    if (initMethod) return;
    client.ready((error: Error | null | undefined) => {
      if (!error) return becomeReady(this);
      if (codeOf(error) === 'CLOSED') return failReadyQuietly(this, error);
      this.ready(error);
      if (client.isReady) becomeReady(this);
      else client.once('cluster:leader', () => becomeReady(this));
    });
  }

  /** The class to share. */
  get DataClient(): DataClientClass {
    throw new ClusterError(
      'BAD_ARGUMENT',
      `${this.constructor.name} must have a getter DataClient that returns a class`,
    );
  }

  get delegates(): Delegates {
    return {};
  }

  get clusterOptions(): ClusterOptions {
    return {};
  }

  get isClusterClientLeader(): boolean {
    return (this._client as ClientBase).isClusterClientLeader;
  }

  override emit(event: string | symbol, ...args: unknown[]): boolean {
    return emitGuarded(this, event, args, error => defaultLogger.error(error));
  }

  close(): IfUntyped<Real, Untyped, Promise<void>> {
    return close(this._client);
  }

  [CLOSE](): Promise<void> {
    return close(this._client);
  }
}
