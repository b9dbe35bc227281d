import type Base from 'sdk-base';
import type { DelegateKind } from '../protocol/link.js';
import type { DelegateOptions } from './methods.js';

/** A class that can be shared. */
export type DataClientClass = new (...args: never[]) => object;

export interface ClusterEvents {
  /** A ready leader has been reached. `pid` is undefined for a cluster-client process. */
  'cluster:leader': { pid: number | undefined; self: boolean };
  'cluster:lost': { pid: number | undefined; graceful: boolean };
  /** A peer has been silent for `ms`. It stays connected. */
  'cluster:stall': { pid: number | undefined; ms: number };
  /** This client fell behind and missed pushes or events. Each subscription's latest value follows. */
  'cluster:gap': { pid: number | undefined };
}

// oxlint-disable-next-line typescript/no-explicit-any -- the real client's events may carry anything
type AnyListener = (...args: any[]) => unknown;

/** What every client has, whatever it delegates. */
export interface ClientBase extends Base {
  readonly isClusterClientLeader: boolean;
  close(): Promise<void>;
  on<Event extends keyof ClusterEvents>(event: Event, listener: (info: ClusterEvents[Event]) => unknown): this;
  on(event: string | symbol, listener: AnyListener): this;
  once<Event extends keyof ClusterEvents>(event: Event, listener: (info: ClusterEvents[Event]) => unknown): this;
  once(event: string | symbol, listener: AnyListener): this;
}

type Callback<Result> = (error: Error | null, result: Result) => void;
type WithCallback<Args extends unknown[], Result> = (...args: [...Args, callback: Callback<Result>]) => void;
type Invoker<Args extends unknown[], Result> = ((...args: Args) => Promise<Result>) & WithCallback<Args, Result>;

/** A method that ends in a callback keeps the arguments before it, and gives what the callback is given. */
type CallbackStyle<Args extends unknown[]> = Args extends [...infer Before, (...outcome: infer Outcome) => unknown]
  ? Invoker<Before, Outcome extends [unknown?] ? (Outcome['length'] extends 0 | 1 ? void : Outcome[1]) : Outcome[1]>
  : Invoker<Args, unknown>;

type Invoked<Real, Options> = Real extends (...args: infer Args) => infer Result
  ? 0 extends 1 & Result
    ? Invoker<Args, Result>
    : Result extends AsyncGenerator
      ? Streamed<Real>
      : Result extends Promise<infer Value>
        ? WithCallback<Args, Value> & Real
        : Result extends Generator<unknown, infer Value, never>
          ? WithCallback<Args, Value> & ((...args: Args) => Promise<Value> & Iterable<unknown>)
          : Options extends { callback: false }
            ? Invoker<Args, Awaited<Result>>
            : CallbackStyle<Args>
  : never;

type Streamed<Real> = Real extends (...args: infer Args) => infer Result
  ? Awaited<Result> extends AsyncIterable<infer Item>
    ? (...args: Args) => AsyncIterableIterator<Item>
    : never
  : never;

type Subscriber<Real> = Real extends (registration: infer Registration, listener: infer Listener) => unknown
  ? (registration: Registration, listener: Listener) => void
  : never;

type Unsubscriber<Real> = [Real] extends [never]
  ? (registration: unknown, listener?: AnyListener) => void
  : (registration: Argument<Real>, listener?: AnyListener) => void;

type Argument<Real> = Real extends (first: infer First, ...rest: never[]) => unknown ? First : unknown;

/** The client's method for a real method that is delegated as `Kind`. */
export type Delegated<Real, Kind extends DelegateKind, Options = object> = {
  invoke: Invoked<Real, Options>;
  invokeOneway: Real extends (...args: infer Args) => unknown ? (...args: Args) => void : never;
  stream: Streamed<Real>;
  subscribe: Subscriber<Real>;
  unSubscribe: Unsubscriber<Real>;
  publish: (registration: Argument<Real>) => void;
  unPublish: (registration: Argument<Real>) => Promise<unknown>;
  close: () => Promise<void>;
}[Kind];

type Conventional = 'subscribe' | 'unSubscribe' | 'publish';
type ReturnsLater = (...args: never[]) => Promise<unknown> | Generator<unknown, unknown, never> | AsyncGenerator;

/** What `autoGenerate` delegates. Types cannot tell an async method from a plain one that returns a promise. */
type Implied<Real> = {
  [
    Name in keyof Real as Name extends `_${string}` | keyof ClientBase | 'then' | symbol
      ? never
      : Name extends Conventional
        ? Name
        : Real[Name] extends ReturnsLater
          ? Name
          : never
  ]: Delegated<Real[Name], Name extends Conventional ? Name : 'invoke'>;
} & (Real extends { subscribe: infer Subscribe }
  ? Real extends { unSubscribe: unknown }
    ? unknown
    : { unSubscribe: Unsubscriber<Subscribe> }
  : unknown);

/** The client of a real client of type `Real`. `Chosen` holds what was delegated or overridden by hand. */
export type Client<Real, Chosen = object> = ClientBase & Omit<Implied<Real>, keyof Chosen> & Chosen;

type With<Chosen, Name extends string, Value> = Omit<Chosen, Name> & Record<Name, Value>;
type MemberOf<Real, Name> = Name extends keyof Real ? Real[Name] : never;

/** `unSubscribe` and `close` need no real method. */
type NameFor<Real, Kind> = Kind extends 'unSubscribe' | 'close' ? string : keyof Real & string;

export interface Builder<Class extends DataClientClass, Chosen = object> {
  /** Gives the client a method `from` that reaches the real client's in the way that `to` names. */
  delegate<
    const Name extends NameFor<InstanceType<Class>, Kind>,
    Kind extends DelegateKind = 'invoke',
    const Options extends DelegateOptions = DelegateOptions,
  >(
    from: Name,
    to?: Kind,
    options?: Options,
  ): Builder<Class, With<Chosen, Name, Delegated<MemberOf<InstanceType<Class>, Name>, Kind, Options>>>;
  /** Gives the client a property of its own instead. */
  override<const Name extends string, Value>(name: Name, value: Value): Builder<Class, With<Chosen, Name, Value>>;
  /** Returns the client at once. Only a leader runs `new DataClient(...args)`. */
  create(...args: ConstructorParameters<Class>): Client<InstanceType<Class>, Chosen>;
}
