import type { IncomingMessage } from 'node:http';
import { CloseCode } from '../browser/protocol.js';
import { codeOf } from '../errors.js';
import type { Store } from '../state/index.js';
import { BatonSession, parseHello } from './baton_session.js';
import { type Access, checkGrant } from './grant.js';
import type { Limits } from './limits.js';
import { ReducerSession } from './reducer_session.js';
import { Refusal } from './refusals.js';
import type { Session } from './session.js';
import type { Authorize } from './types.js';
import type { Wire } from './wire.js';

export interface Service {
  store: Store;
  limits: Limits;
  authorize: Authorize;
  report(error: unknown, request: IncomingMessage): void;
}

/** The close code and reason for each error that keeps a client out. Any other is internal. */
const REASONS = new Map<unknown, [number, string]>([
  ['BAD_FRAME', [CloseCode.badHello, 'bad first frame']],
  ['UNAUTHORIZED', [CloseCode.refused, 'not authorised']],
  ['NO_SUCH_DOCUMENT', [CloseCode.notFound, 'no such document']],
  ['AUTHORIZE_TIMEOUT', [CloseCode.timeout, 'not authorised in time']],
  ['UNCONFIRMED', [CloseCode.tryAgain, 'try again']],
  ['CLOSED', [CloseCode.tryAgain, 'try again']],
]);

/** A client, from its upgrade until it has gone. */
export class Connection {
  readonly wire: Wire;
  /** Undefined until it is authorised. */
  access: Access | undefined;
  session: Session | undefined;
  readonly #service: Service;
  readonly #request: IncomingMessage;

  constructor(service: Service, wire: Wire, request: IncomingMessage, speaksBaton: boolean) {
    this.#service = service;
    this.wire = wire;
    this.#request = request;
    const timer = setTimeout(() => {
      this.#turnAway(new Refusal('AUTHORIZE_TIMEOUT', 'the token or the answer of authorize did not come in time'));
    }, service.limits.authorizeTimeout);
    void wire.closed.then(() => clearTimeout(timer));
    this.#admit(speaksBaton, () => clearTimeout(timer)).catch((error: unknown) => this.#turnAway(error));
  }

  async #admit(speaksBaton: boolean, authorised: () => void): Promise<void> {
    const { wire } = this;
    const { store, limits, authorize } = this.#service;
    const hello = speaksBaton ? parseHello(await wire.first()) : undefined;
    let token: Promise<string> | undefined;
    const fetchToken = async (): Promise<string> => {
      const text = hello ? hello.token : await wire.first();
      if (text) return text;
      throw new Refusal('UNAUTHORIZED', 'the client gave no token');
    };
    const readToken = (): Promise<string> => {
      // An authorize that fails before it awaits the token must not leave an unhandled rejection.
      (token ??= fetchToken()).catch(() => {});
      return token;
    };
    let grant;
    try {
      grant = await authorize({ request: this.#request, readToken });
    } catch (error) {
      // The application's own error may have any code, such as UNAUTHORIZED from its database.
      return this.#turnAway(error, error instanceof Refusal ? error.code : 'INTERNAL');
    }
    authorised();
    if (wire.isClosed) return;
    if (!grant) throw new Refusal('UNAUTHORIZED', 'authorize refused the client');
    const access = (this.access = checkGrant(grant));
    if (!hello && !access.document) throw new Refusal('NO_SUCH_DOCUMENT', "shared-reducer's client needs a document");

    const report = (error: unknown): void => this.#service.report(error, this.#request);
    const context = { wire, store, access, limits, report };
    this.session = hello ? new BatonSession(context, hello) : new ReducerSession(context);
    await this.session.open();
  }

  #turnAway(error: unknown, code = codeOf(error)): void {
    if (this.wire.isClosed && error instanceof Refusal) return;
    this.wire.close(...(REASONS.get(code) ?? [CloseCode.internal, 'Internal error']));
    this.#service.report(error, this.#request);
  }
}
