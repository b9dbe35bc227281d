import { isAsyncFunction, isAsyncGeneratorFunction, isGeneratorFunction } from 'is-type-of';
import { ClusterError } from '../errors.js';
import { notImplemented } from '../host/invoke.js';
import { DELEGATE_KINDS, type DelegateKind, type Method } from '../protocol/link.js';
import { check, rules, type Settings } from './options.js';

export interface DelegateOptions {
  /** Running it twice does no harm, so a call cut off by a leader's death is sent to the next leader. */
  idempotent?: boolean;
  /** Equal concurrent calls, from all processes, share one run. */
  coalesce?: boolean;
  /** The deadline in ms of a whole call or stream, in every role. */
  timeout?: number;
  /** `false`: a plain method gets no trailing callback, and what it returns is the result. */
  callback?: boolean;
  /** `false`: a subscription's pushes are events, and a late subscriber is not given the last one. */
  replay?: boolean;
}

export interface Delegation {
  kind: DelegateKind;
  options: DelegateOptions;
}

type AnyFunction = (...args: unknown[]) => unknown;

const MAX_METHODS = 4096;
const CONVENTIONAL = ['subscribe', 'unSubscribe', 'publish', 'close'] as const;
/** The first would make a client a thenable; the rest are called by JSON and by loggers on anything that has them. */
const NEVER_IMPLIED = new Set(['then', 'toJSON', 'inspect']);

export function checkDelegation(name: string, kind: string, given: DelegateOptions, channel: string): Delegation {
  check('the name of a delegated method', name ?? '', rules.name, channel);
  const known = DELEGATE_KINDS.find(candidate => candidate.toLowerCase() === String(kind).toLowerCase());
  if (!known) {
    const message = `${name} cannot be delegated to "${kind}": choose one of ${DELEGATE_KINDS.join(', ')}`;
    throw new ClusterError('BAD_OPTION', message, { channel, method: name });
  }
  const flag = (key: keyof DelegateOptions): boolean | undefined =>
    check(`the option ${key} of ${name}`, given[key], rules.flag, channel);
  const options = {
    idempotent: flag('idempotent'),
    coalesce: flag('coalesce'),
    callback: flag('callback'),
    replay: flag('replay'),
    timeout: check(`the option timeout of ${name}`, given.timeout, rules.time, channel),
  };
  return { kind: known, options };
}

/** A class's methods, inherited ones included. No getter is run. */
function methodsOf(DataClient: { prototype: unknown }): Map<string, AnyFunction> {
  const methods = new Map<string, AnyFunction>();
  const seen = new Set(['constructor']);
  let prototype = DataClient.prototype as object | null | undefined;
  for (; prototype && prototype !== Object.prototype; prototype = Object.getPrototypeOf(prototype) as object | null) {
    for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
      if (!seen.has(name) && typeof value === 'function') methods.set(name, value as AnyFunction);
      seen.add(name);
    }
  }
  return methods;
}

/** Fields that hold functions exist only on an instance, and a follower has none; so their names come from the source. */
function functionFieldsOf(DataClient: object): string[] {
  const field =
    /(?:^\s*|[;{}]\s*|this\.)([a-z$][\w$]*)\s*=\s*(?:async\b|function\b|\([^()]*\)\s*=>|[\w$]+\s*=>|[\w$.]*(?:bind|promisify)\()/gim;
  const names: string[] = [];
  for (let type = DataClient; typeof type === 'function'; type = Object.getPrototypeOf(type) as object) {
    for (const [, name] of Function.prototype.toString.call(type).matchAll(field)) names.push(name!);
  }
  return names;
}

function describe(name: string, index: number, { kind, options }: Delegation, real: AnyFunction | undefined): Method {
  const arity = real?.length ?? 0;
  const isGenerator = isGeneratorFunction(real);
  const isStream = kind === 'stream' || (kind === 'invoke' && isAsyncGeneratorFunction(real));
  const isPlain = !isGenerator && !isStream && !isAsyncFunction(real);
  return {
    name,
    index,
    kind: isStream ? 'stream' : kind,
    callback: isPlain && (options.callback ?? (kind !== 'unPublish' || arity > 1)),
    isGenerator,
    idempotent: options.idempotent ?? false,
    coalesce: options.coalesce ?? false,
    replay: options.replay ?? true,
    timeout: options.timeout ?? 0,
  };
}

export interface MethodPlan {
  methods: Method[];
  /** Public methods of the class that the client will not delegate, each with what to do about it. */
  undelegated: Map<string, string>;
}

/** `isTaken` says whether the client has a member of that name already, its own or by `override`. */
export function planMethods(
  DataClient: { prototype: unknown },
  explicit: ReadonlyMap<string, Delegation>,
  overridden: ReadonlyMap<string, unknown>,
  isTaken: (name: string) => boolean,
  { autoGenerate, name: channel }: Settings,
): MethodPlan {
  const real = methodsOf(DataClient);
  const chosen = new Map(explicit);
  const has = (kind: DelegateKind): boolean => [...chosen.values()].some(delegation => delegation.kind === kind);
  const isFree = (name: string): boolean => !chosen.has(name) && !overridden.has(name);
  const isImplied = (name: string): boolean =>
    isFree(name) && !name.startsWith('_') && !isTaken(name) && !NEVER_IMPLIED.has(name);

  if (autoGenerate) {
    for (const kind of CONVENTIONAL) {
      const applies = real.has(kind) || (kind === 'unSubscribe' && has('subscribe'));
      if (applies && isFree(kind) && !(kind === 'close' && has(kind))) chosen.set(kind, { kind, options: {} });
    }
    for (const [name, method] of real) {
      const returnsLater = isAsyncFunction(method) || isGeneratorFunction(method) || isAsyncGeneratorFunction(method);
      if (returnsLater && isImplied(name)) chosen.set(name, { kind: 'invoke', options: {} });
    }
  }
  if (chosen.size > MAX_METHODS) {
    throw new ClusterError('BAD_OPTION', `a client can delegate at most ${MAX_METHODS} methods`, { channel });
  }

  const methods = [...chosen].map(([name, delegation], index) => {
    const isCall = delegation.kind === 'invoke' || delegation.kind === 'invokeOneway' || delegation.kind === 'stream';
    if (isCall && !(name in Object(DataClient.prototype))) throw notImplemented(name, channel);
    return describe(name, index, delegation, real.get(name));
  });
  const undelegated = new Map<string, string>();
  for (const name of [...functionFieldsOf(DataClient), ...real.keys(), 'unSubscribe'].filter(isImplied)) {
    if (real.has(name) || name === 'unSubscribe') undelegated.set(name, `add .delegate('${name}') before create()`);
    else undelegated.set(name, 'it is a field of the real client, so declare it as a method');
  }
  if (!real.has('unSubscribe') && !real.has('subscribe') && !has('subscribe')) undelegated.delete('unSubscribe');
  return { methods, undelegated };
}
