import { OptimisticDocument } from '../state/documents/optimistic.js';
import type { DocumentEvent, Reducer } from '../state/documents/rules.js';
import { Emitter } from './emitter.js';
import type { News } from './protocol.js';
import type { Requests } from './requests.js';

export interface RemoteDocumentEvents<State> {
  /** `state` has changed, by a dispatch here, a change elsewhere or a rollback; or events have come. */
  change: [state: State, events: readonly DocumentEvent[]];
  deleted: [];
}

export type DocumentNews = Exclude<News, { view: number }>;

/** The document that the gateway granted. Its own changes show at once, and are taken back if they are refused. */
export class RemoteDocument<State, Spec> extends Emitter<RemoteDocumentEvents<State>> {
  readonly #reducer: Reducer<State, Spec>;
  readonly #replica: OptimisticDocument<State, Spec>;

  /** @internal */
  constructor(requests: Requests, reducer: Reducer<State, Spec>, state: State) {
    super();
    this.#reducer = reducer;
    this.#replica = new OptimisticDocument(reducer, state, {
      send: ({ seq, spec, events }) => {
        requests.add({ change: spec, events: events.length > 0 ? events : undefined, seq }).then(
          () => this.#replica.settle(seq),
          (error: unknown) => this.#replica.settle(seq, error),
        );
      },
      changed: events => this.#changed(events),
    });
  }

  /** The confirmed state with this client's unconfirmed changes applied. Never alter it. */
  get state(): State {
    return this.#replica.state;
  }

  get confirmed(): State {
    return this.#replica.confirmed;
  }

  /** Resolves to the confirmed state once the change is stored. It is applied once, however often it has to be sent. */
  dispatch(spec: Spec, options?: { events?: readonly DocumentEvent[] }): Promise<State> {
    return this.#replica.dispatch(spec, options?.events);
  }

  /** @internal */
  receive(news: DocumentNews): void {
    if ('init' in news) this.#replica.reset(news.init as State, news.seq);
    else if ('deleted' in news) this.emit('deleted');
    else this.#replica.confirm(this.#reducer.update(this.confirmed, news.change as Spec), news.events, news.seq);
  }

  #changed(events: readonly DocumentEvent[]): void {
    if (this.listeners('change').length > 0) this.emit('change', this.state, events);
  }
}
