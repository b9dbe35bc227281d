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

// oxlint-disable-next-line typescript/no-explicit-any -- for what the user's class says nothing about
export type Untyped = any;
export type IfUntyped<Type, Then, Else> = 0 extends 1 & Type ? Then : Else;

type AnyListener = (...args: Untyped[]) => unknown;
type AnyMethod = (...args: never) => unknown;

/** What every client has, whatever it delegates. */
export interface ClientBase extends Base {
  readonly isClusterClientLeader: boolean;
  close(): Promise<void>;
  on<Event extends keyof ClusterEvents>(event: Event, listener: (info: ClusterEvents[Event]) => unknown): this;
  on(event: string | symbol, listener: AnyListener): this;
  once<Event extends keyof ClusterEvents>(event: Event, listener: (info: ClusterEvents[Event]) => unknown): this;
  once(event: string | symbol, listener: AnyListener): this;
}

/** `Args` with each number of its optional elements, since a callback may follow any of them. */
type Arities<Args extends unknown[]> = number extends Args['length']
  ? Args
  : Args extends Required<Args>
    ? Args
    : Args extends [...infer Before, unknown?]
      ? Arities<Before> | (Required<Args> extends [...unknown[], infer Last] ? [...Before, Last | undefined] : never)
      : never;

/**
 * The promise form comes first for overload resolution, and last for `Parameters` and `ReturnType`. The unused type
 * parameter keeps the compiler from dropping the repetition.
 */
type Invoker<Args extends unknown[], Value, Result = Promise<Value>> = {
  (...args: Args): Result;
  (...args: [...Arities<Args>, callback: (error: Error | null, value: Value) => void]): void;
  <_Repeated>(...args: Args): Result;
};

type ValueGivenTo<Callback> = Callback extends (...outcome: infer Outcome) => unknown
  ? Outcome['length'] extends 0 | 1
    ? void
    : Outcome[1]
  : unknown;

/** A plain method loses its trailing callback, and gives what that is given. With none, a call would never settle. */
type CallbackStyle<Args extends unknown[], Result> =
  Required<Args> extends [...infer Before, infer Last extends Function | undefined]
    ? Invoker<Before, IfUntyped<Last, Untyped, ValueGivenTo<NonNullable<Last>>>>
    : IfUntyped<
        Result | Args[number],
        Invoker<Args, Untyped>,
        { 'has no callback and returns no promise, so delegate it with': { callback: false } }
      >;

type Invoked<Args extends unknown[], Result, Options> = Options extends { callback: false }
  ? Invoker<Args, Awaited<Result>>
  : IfUntyped<Result, unknown, [Result]> extends [PromiseLike<infer Value>]
    ? Invoker<Args, Value>
    : IfUntyped<Result, unknown, [Result]> extends [Generator<unknown, infer Value, never>]
      ? Invoker<Args, Value, Promise<Value> & Iterable<unknown, Value>>
      : CallbackStyle<Args, Result>;

type ItemOf<Result> = Awaited<Result> extends AsyncIterable<infer Item> ? Item : never;

type Signature<Args extends unknown[], Result, Kind extends DelegateKind, Options> = {
  invoke: IfUntyped<Result, unknown, [Result]> extends [AsyncIterable<unknown>]
    ? Signature<Args, Result, 'stream', Options>
    : Invoked<Args, Result, Options>;
  invokeOneway: (...args: Args) => void;
  stream: (...args: Args) => AsyncGenerator<ItemOf<Result>, unknown, undefined>;
  subscribe: (registration: Args[0], listener: Args[1]) => void;
  unSubscribe: (registration: Args[0], listener?: AnyListener) => void;
  publish: (registration: Args[0]) => void;
  unPublish: (registration: Args[0]) => Promise<unknown>;
  close: () => Promise<void>;
}[Kind];

/** Rewrites each of a method's last four overloads. Their type parameters become their constraints. */
type Rewritten<Method, Kind extends DelegateKind, Options> = Method extends {
  (...args: infer A1): infer R1;
  (...args: infer A2): infer R2;
  (...args: infer A3): infer R3;
  (...args: infer A4): infer R4;
}
  ? Signature<A1, R1, Kind, Options> &
      Signature<A2, R2, Kind, Options> &
      Signature<A3, R3, Kind, Options> &
      Signature<A4, R4, Kind, Options>
  : never;

/** Where the client's method is called as the real one is, the real type is kept: it alone has the type parameters. */
type Kept<Method, Kind> = Method extends (...args: infer Args) => infer Result
  ? Kind extends 'invoke'
    ? IfUntyped<
        Result,
        unknown,
        Promise<never> extends Result ? KeptIf<Method, Result, Promise<unknown>> : Kept<Method, 'stream'>
      >
    : Kind extends 'stream'
      ? AsyncGenerator<never, never, unknown> extends Result
        ? KeptIf<Method, Result, AsyncIterable<unknown>>
        : unknown
      : Kind extends 'invokeOneway'
        ? KeptIf<Method, Result, void>
        : [Kind, Args['length']] extends ['subscribe', 2]
          ? KeptIf<Method, Result, void>
          : unknown
  : unknown;

type KeptIf<Method, Result, Expected> = [Result] extends [Expected] ? Method : unknown;

/** The client's method for the method `Name` of `Real`, delegated as `Kind`. `unSubscribe` and `close` need none. */
export type Delegated<Real, Name, Kind extends DelegateKind, Options = object> = Name extends keyof Real
  ? Kept<Real[Name], Kind> & Rewritten<Real[Name], Kind, Options>
  : Signature<unknown[], unknown, Kind, Options>;

type Conventional = 'subscribe' | 'unSubscribe' | 'publish';
type NeverImplied = `_${string}` | keyof ClientBase | 'then' | 'toJSON' | 'inspect' | symbol;
type Later = Promise<unknown> | Generator<unknown, unknown, never> | AsyncIterable<unknown>;

/** Types cannot tell an async method from a plain one that returns a promise; the client's then throws, naming the fix. */
type ImpliedName<Name, Member> = Name extends NeverImplied
  ? never
  : [Member] extends [Name extends Conventional ? AnyMethod : (...args: never) => Later]
    ? IfUntyped<Member, never, Name>
    : never;

/** What `autoGenerate` delegates. */
type Implied<Real> = {
  [Name in keyof Real as ImpliedName<Name, Real[Name]>]: Delegated<
    Real,
    Name,
    Name extends Conventional ? Name : 'invoke'
  >;
};

/** A client that subscribes can unsubscribe, even where its real client cannot. */
type Unsubscribing<Real, Name> = 'unSubscribe' extends keyof Real
  ? unknown
  : Name extends keyof Real
    ? { unSubscribe: Rewritten<Real[Name], 'unSubscribe', object> }
    : unknown;

/**
 * The client of a real client of type `Real`. `Chosen` holds what was delegated or overridden by hand, and `Auto` is
 * the option `autoGenerate`.
 */
export type Client<Real, Chosen = object, Auto = true> = ClientBase &
  Chosen &
  ([Auto] extends [false] ? unknown : Omit<Implied<Real> & Unsubscribing<Real, 'subscribe'>, keyof Chosen>);

type With<Chosen, More> = Omit<Chosen, keyof More> & More;

type MethodName<Real> = { [Name in keyof Real]-?: Real[Name] extends AnyMethod ? Name : never }[keyof Real] & string;
type NameFor<Real, Kind> = Kind extends 'unSubscribe' | 'close' ? string : MethodName<Real>;

/** What one `delegate` adds to a client. */
type Added<Real, Name extends string, Kind extends DelegateKind, Options, Auto> = Record<
  Name,
  Delegated<Real, Name, Kind, Options>
> &
  ([Kind, Auto] extends ['subscribe', true] ? Unsubscribing<Real, Name> : unknown);

export interface Builder<Class extends DataClientClass, Chosen = object, Auto = true> {
  /** Gives the client a method `from` that reaches the real client's in the way that `to` names. */
  delegate<
    const Name extends NameFor<InstanceType<Class>, Kind>,
    Kind extends DelegateKind = 'invoke',
    const Options extends DelegateOptions = DelegateOptions,
  >(
    from: Name,
    to?: Kind,
    options?: Options & Record<Exclude<keyof Options, keyof DelegateOptions>, never>,
  ): Builder<Class, With<Chosen, Added<InstanceType<Class>, Name, Kind, Options, Auto>>, Auto>;
  /** Gives the client a property of its own instead. */
  override<const Name extends string, Value>(
    name: Name,
    value: Value,
  ): Builder<Class, With<Chosen, Record<Name, Value>>, Auto>;
  /** Returns the client at once. Only a leader runs `new DataClient(...args)`. */
  create(...args: ConstructorParameters<Class>): Client<InstanceType<Class>, Chosen, Auto>;
}
