import { ClusterError } from '../errors.js';
import { countdown } from '../time.js';
import { internalsOf } from './cluster_client.js';
import { askLeader } from './controls.js';
import type { ClientBase } from './types.js';

/** A subscription's latest value, kept in this process. */
export interface Mirror<Value> {
  readonly value: Value;
  /** True while no leader keeps `value` current, and once closed. */
  readonly stale: boolean;
  close(): void;
}

export interface MirrorOptions<Name extends string = string> {
  /** The subscribe method to use, where a client has several. */
  method?: Name;
}

type RegistrationOf<Method> = Method extends (registration: infer Given, listener: never) => void ? Given : unknown;
type ValueOf<Method> = Method extends (registration: never, listener: (value: infer Value) => void) => void
  ? Value
  : unknown;
type MemberOf<Client, Name> = Name extends keyof Client ? Client[Name] : unknown;

/** Resolves at the first value, and rejects if none comes within `subscribeTimeout`, or else `maxWaitTime`. */
export function mirror<Client extends ClientBase, const Name extends string = 'subscribe'>(
  client: Client,
  registration: RegistrationOf<MemberOf<Client, NoInfer<Name>>>,
  options?: MirrorOptions<Name>,
): Promise<Mirror<ValueOf<MemberOf<Client, Name>>>>;
/** For a subscription whose type the class does not say. */
export function mirror<Value = never>(
  client: ClientBase,
  registration: [Value] extends [never] ? never : unknown,
  options?: MirrorOptions,
): Promise<Mirror<NoInfer<Value>>>;
export function mirror(client: ClientBase, registration: unknown, options?: MirrorOptions): Promise<Mirror<unknown>> {
  return new Promise((resolve, reject) => {
    const { member } = internalsOf(client, 'mirror()');
    const { subscriptions, settings, watchers } = member;
    const subscribers = member.methods.filter(({ kind }) => kind === 'subscribe');
    const named = subscribers.find(({ name }) => name === (options?.method ?? 'subscribe'));
    const method = named ?? (options?.method === undefined ? subscribers[0] : undefined);
    if (!method?.replay || !settings.isBroadcast) {
      const what = options?.method ?? 'a method';
      const message = `mirror() needs ${what} delegated to 'subscribe', with isBroadcast and replay left on`;
      throw new ClusterError('BAD_ARGUMENT', message, member.site);
    }
    if (member.isClosed) throw member.closedError();

    let hasValue = false;
    /** Counts what has made the value stale, so that an answer from before the latest of them changes nothing. */
    let losses = 0;
    const receive = (value: unknown): void => {
      view.value = value;
      view.stale = member.phase !== 'attached';
      if (hasValue) return;
      hasValue = true;
      cancelTimeout();
      resolve(view);
    };
    const fail = (error: unknown): void => {
      losses++;
      view.stale = true;
      if (hasValue) return;
      view.close();
      reject(error);
    };
    const watcher = (): void => {
      if (member.isClosed) return;
      if (member.phase !== 'attached' && member.readyError !== undefined) return fail(member.readyError);
      const seen = ++losses;
      view.stale = true;
      if (member.phase !== 'attached' || !hasValue) return;
      // The round trip lets a value that the new leader already has arrive first.
      const refresh = (): unknown => seen === losses && (view.stale = false);
      askLeader(member).then(refresh, refresh);
    };

    const unsubscribe = subscriptions.add(method, registration, receive, fail);
    const ms = settings.subscribeTimeout ?? settings.maxWaitTime;
    const cancelTimeout = countdown(ms, () => {
      const lacksLeader = member.phase !== 'attached' && ms >= settings.maxWaitTime;
      fail(lacksLeader ? member.waitError() : subscriptions.timeoutError(subscriptions.keyOf(registration), ms));
    });
    const view = {
      value: undefined as unknown,
      stale: true,
      close(): void {
        losses++;
        view.stale = true;
        cancelTimeout();
        unsubscribe();
        watchers.delete(watcher);
      },
    };
    watchers.add(watcher);
  });
}
