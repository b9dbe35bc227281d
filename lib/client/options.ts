import { inspect } from 'node:util';
import { ClusterError } from '../errors.js';
import type { TraceHook } from '../host/host.js';
import type { Transcode } from '../protocol/codec.js';
import { defaultLogger, type Logger } from './logger.js';
import { deriveScope } from './scope.js';

/** Times are in ms and sizes in bytes. An option that is undefined or null has its default. */
export interface ClusterOptions {
  /** The channel. Default: the class's name. */
  name?: string;
  /** The loopback port to race for; 0 shares with nobody. Default: from `scope`, or NODE_CLUSTER_CLIENT_PORT. */
  port?: number | string;
  /** Names the application. Default: CLUSTER_BATON_SCOPE, else the user, install path, working folder and NODE_ENV. */
  scope?: string;
  /** Replaces the digest of the constructor's arguments. Default: CLUSTER_BATON_IDENTITY. */
  identity?: string;
  /** What peers must know. Default: CLUSTER_BATON_SECRET, else a file that only this user can read. */
  secret?: string;
  /** Admits cluster-client processes, which prove nothing. Default: CLUSTER_BATON_ALLOW_UNAUTHENTICATED. */
  allowUnauthenticated?: boolean;
  /** `true` must lead and `false` never does. Default: race. */
  isLeader?: boolean;
  /** No sockets: one real client for each channel in this process. Default: NODE_CLUSTER_CLIENT_SINGLE_MODE. */
  singleMode?: boolean;
  /** How long `ready()` and calls wait for a ready leader. Default: 30000. */
  maxWaitTime?: number;
  /** How long a follower waits for an answer. Default: 3000. */
  responseTimeout?: number;
  /** How long connecting and shaking hands may take. Default: NODE_CLUSTER_CLIENT_CONNECT_TIMEOUT, else 10000. */
  connectTimeout?: number;
  /** Emits `error` if a subscription has no first value by then. Default: never. */
  subscribeTimeout?: number;
  /** A peer that is silent for two of these is reported as stalled, and stays connected. Default: 20000. */
  heartbeatInterval?: number;
  /** `false` reports no stalls. Default: true. */
  isCheckHeartbeat?: boolean;
  /** `false` gives each push to one listener. Default: true. */
  isBroadcast?: boolean;
  /** Delegates `subscribe`, `unSubscribe`, `publish`, `close`, and async and generator methods. Default: true. */
  autoGenerate?: boolean;
  /** The identity of a subscription or publication. Default: its JSON, with sorted keys. */
  formatKey?(this: void, registration: unknown): string;
  transcode?: Transcode;
  trace?: TraceHook;
  logger?: Logger;
  /** Default: 20. */
  maxListeners?: number;
  /** A larger value fails its own call. Default: 64 MiB. */
  maxMessageSize?: number;
  /** Past this much unread by a follower, the leader starts none of its calls and skips its pushes. Default: 16 MiB. */
  maxQueueSize?: number;
  /** Past this much in a client's unsettled calls, it refuses more. Default: 128 MiB. */
  maxBacklogSize?: number;
}

type Unset = 'scope' | 'identity' | 'secret' | 'isLeader' | 'subscribeTimeout' | 'formatKey' | 'transcode' | 'trace';

/** Checked options with their defaults. `scope` is a digest, and is set only if `port` came from it. */
export type Settings = Required<Omit<ClusterOptions, Unset | 'port'>> & Pick<ClusterOptions, Unset> & { port: number };

const MiB = 2 ** 20;
const MAX_NAME_LENGTH = 512;

/** What a value must be, and how to read it; `read` returns undefined for a bad one. */
type Rule<Value> = readonly [expected: string, read: (given: unknown) => Value | undefined];

function numberRule(expected: string, isValid: (value: number) => boolean): Rule<number> {
  return [
    expected,
    given => {
      const value = typeof given === 'string' && given.trim() !== '' ? Number(given) : given;
      return typeof value === 'number' && isValid(value) ? value : undefined;
    },
  ];
}

function withMethods<Value>(...names: string[]): Rule<Value> {
  const has = (given: unknown): boolean => names.every(name => typeof Reflect.get(Object(given), name) === 'function');
  return [`an object with the methods ${names.join(', ')}`, given => (has(given) ? (given as Value) : undefined)];
}

const FLAG_WORDS = new Map(Object.entries({ 1: true, true: true, 0: false, false: false }));

export const rules = {
  time: numberRule('a number of ms above 0', value => value > 0),
  count: numberRule('a number from 0 up', value => value >= 0),
  size: numberRule('a number of bytes from 1024 to 2147483648', value => value >= 1024 && value <= 2 ** 31),
  port: numberRule('a whole number from 0 to 65535', value => Number.isInteger(value) && value >= 0 && value < 2 ** 16),
  flag: ['true or false', given => FLAG_WORDS.get(String(given).trim().toLowerCase())] as Rule<boolean>,
  text: ['a string that is not empty', given => (typeof given === 'string' && given) || undefined] as Rule<string>,
  name: [
    `a string of 1 to ${MAX_NAME_LENGTH} characters`,
    given => (typeof given === 'string' && given.length <= MAX_NAME_LENGTH && given) || undefined,
  ] as Rule<string>,
  format: ['a function', given => (typeof given === 'function' ? given : undefined)] as Rule<(reg: unknown) => string>,
};

/** Undefined for an option that is not set. Throws, naming `label`, for one that breaks the rule. */
export function check<Value>(label: string, given: unknown, rule: Rule<Value>, channel?: string): Value | undefined {
  if (given === undefined || given === null) return undefined;
  const [expected, read] = rule;
  const value = read(given);
  if (value !== undefined) return value;
  const shown = /secret/i.test(label) ? typeof given : inspect(given, { depth: 0, maxStringLength: 40 });
  throw new ClusterError('BAD_OPTION', `${label} must be ${expected}, not ${shown}`, { channel });
}

export function resolveOptions(className: string, options: ClusterOptions): Settings {
  const name = check('the option name', options.name ?? className, rules.name)!;
  function get<Value>(key: keyof ClusterOptions, rule: Rule<Value>, variable?: string): Value | undefined {
    const value = check(`the option ${key}`, options[key], rule, name);
    return value ?? (variable ? check(variable, process.env[variable]?.trim() || undefined, rule, name) : undefined);
  }

  // What the code says beats the environment, which may differ between the processes that a named scope is for.
  const port = get('port', rules.port, options.scope == null ? 'NODE_CLUSTER_CLIENT_PORT' : undefined);
  const scope = get('scope', rules.text, 'CLUSTER_BATON_SCOPE');
  const settings: Settings = {
    // Applications read their own options back from the client.
    ...options,
    name,
    ...(port === undefined ? deriveScope(scope) : { port, scope: undefined }),
    identity: get('identity', rules.text, 'CLUSTER_BATON_IDENTITY'),
    secret: get('secret', rules.text, 'CLUSTER_BATON_SECRET'),
    allowUnauthenticated: get('allowUnauthenticated', rules.flag, 'CLUSTER_BATON_ALLOW_UNAUTHENTICATED') ?? false,
    isLeader: get('isLeader', rules.flag),
    singleMode: get('singleMode', rules.flag) ?? process.env.NODE_CLUSTER_CLIENT_SINGLE_MODE?.trim() === '1',
    maxWaitTime: get('maxWaitTime', rules.time) ?? 30_000,
    responseTimeout: get('responseTimeout', rules.time) ?? 3000,
    connectTimeout: get('connectTimeout', rules.time, 'NODE_CLUSTER_CLIENT_CONNECT_TIMEOUT') ?? 10_000,
    subscribeTimeout: get('subscribeTimeout', rules.count) || undefined,
    heartbeatInterval: get('heartbeatInterval', rules.time) ?? 20_000,
    isCheckHeartbeat: get('isCheckHeartbeat', rules.flag) ?? true,
    isBroadcast: get('isBroadcast', rules.flag) ?? true,
    autoGenerate: get('autoGenerate', rules.flag) ?? true,
    formatKey: get('formatKey', rules.format),
    transcode: get('transcode', withMethods<Transcode>('encode', 'decode')),
    trace: get('trace', withMethods<TraceHook>('capture', 'restore')),
    logger: get('logger', withMethods<Logger>('info', 'warn', 'error')) ?? defaultLogger,
    maxListeners: get('maxListeners', rules.count) ?? 20,
    maxMessageSize: get('maxMessageSize', rules.size) ?? 64 * MiB,
    maxQueueSize: get('maxQueueSize', rules.size) ?? 16 * MiB,
    maxBacklogSize: get('maxBacklogSize', rules.size) ?? 128 * MiB,
  };
  if (settings.port === 0 && settings.isLeader === false && !settings.singleMode) {
    const message = 'the option port is 0, which shares with nobody, so with isLeader: false there can be no leader';
    throw new ClusterError('BAD_OPTION', message, { channel: name });
  }
  return settings;
}
