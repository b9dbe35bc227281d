import { ClusterError } from '../errors.js';
import { type Method, undoes } from '../protocol/link.js';
import { Kind } from '../protocol/messages.js';
import { Call, type CallOptions } from './call.js';
import { guard } from './guard.js';
import type { Member } from './member.js';
import { Stream } from './stream.js';

/** A delegated method, given its arguments and the options of `withOptions`, if any. */
export type Delegate = (args: unknown[], options: CallOptions | undefined) => unknown;

type Callback = (error: unknown, value?: unknown) => unknown;

function ignore(): void {}

/** Lets `yield*` delegate to a promise under co. */
function* yieldSelf(this: Promise<unknown>): Generator<unknown, unknown> {
  return yield this;
}

function invoker(member: Member, method: Method): Delegate {
  const { calls, error: report } = member;
  return (args, options) => {
    const callback = typeof args[args.length - 1] === 'function' ? (args.pop() as Callback) : undefined;
    const promise = new Promise((resolve, reject) => {
      calls.submit(new Call(Kind.Call, method, args, options, resolve, reject));
    });
    if (callback === undefined)
      return method.isGenerator ? Object.assign(promise, { [Symbol.iterator]: yieldSelf }) : promise;
    // Going through the promise gives the callback its caller's async context.
    promise.then(
      value => guard(() => callback(null, value), report),
      (error: unknown) => guard(() => callback(error), report),
    );
    return undefined;
  };
}

function misuse(member: Member, method: Method, message: string): ClusterError {
  return new ClusterError('BAD_ARGUMENT', message, { ...member.site, method: method.name });
}

function plainDelegate(member: Member, method: Method): Delegate {
  const { calls, subscriptions, error: report } = member;
  switch (method.kind) {
    case 'invoke':
    case 'unPublish':
      return invoker(member, method);
    case 'invokeOneway':
      return args => calls.submit(new Call(Kind.Oneway, method, args, undefined, ignore, report));
    case 'stream':
      return (args, options) => new Stream(calls, method, args, options);
    case 'subscribe':
      return ([registration, listener]) => {
        if (typeof listener !== 'function') throw misuse(member, method, `${method.name} needs a listener function`);
        if (member.isClosed) return report(member.closedError());
        guard(() => subscriptions.add(method, registration, listener as Callback), report);
      };
    case 'unSubscribe':
      return ([registration, listener]) => guard(() => subscriptions.remove(registration, listener), report);
    case 'publish':
      return ([registration, ...more]) => {
        if (more.some(arg => arg !== undefined)) {
          const message = `${method.name} takes one registration, which each new leader is sent again`;
          throw misuse(member, method, `${message}; to pass more, delegate it to 'invoke'`);
        }
        guard(() => member.publish(method, registration), report);
      };
    case 'close':
      return ([callback]) => {
        const closing = member.close();
        if (typeof callback === 'function') void closing.then(() => guard(callback as () => unknown, report));
        return Object.assign(closing, { [Symbol.iterator]: yieldSelf });
      };
  }
}

/** The publish methods whose publications a call to `method` withdraws. */
function withdrawnBy(method: Method, all: readonly Method[]): Method[] {
  const publishers = all.filter(other => other.kind === 'publish');
  const namesakes = publishers.filter(other => undoes(method, other));
  if (method.kind === 'unPublish') return namesakes.length > 0 ? namesakes : publishers;
  return method.kind === 'invoke' || method.kind === 'invokeOneway' ? namesakes : [];
}

export function makeDelegate(member: Member, method: Method): Delegate {
  const delegate = plainDelegate(member, method);
  const publishers = withdrawnBy(method, member.methods);
  if (publishers.length === 0) return delegate;
  return (args, options) => {
    // A method that only has the name may take something that `formatKey` cannot read, and is called all the same.
    guard(() => member.withdraw(publishers, args[0]), method.kind === 'unPublish' ? member.error : ignore);
    return delegate(args, options);
  };
}
