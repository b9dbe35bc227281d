import { ClusterError } from '../errors.js';
import { hash } from '../protocol/identity.js';
import { ClusterClient } from './cluster_client.js';
import type { Recipe } from './member.js';
import { checkDelegation, type DelegateOptions, type Delegation, planMethods } from './methods.js';
import { type ClusterOptions, resolveOptions, type Settings } from './options.js';
import type { Builder, DataClientClass } from './types.js';

class ClientBuilder {
  readonly #DataClient: Recipe['DataClient'];
  readonly #settings: Settings;
  readonly #delegations = new Map<string, Delegation>();
  readonly #overrides = new Map<string, unknown>();

  constructor(DataClient: Recipe['DataClient'], settings: Settings) {
    this.#DataClient = DataClient;
    this.#settings = settings;
  }

  delegate(from: string, to?: string, options?: DelegateOptions): this {
    this.#delegations.set(from, checkDelegation(from, to ?? 'invoke', options ?? {}, this.#settings.name));
    this.#overrides.delete(from);
    return this;
  }

  override(name: string, value: unknown): this {
    this.#overrides.set(name, value);
    this.#delegations.delete(name);
    return this;
  }

  create(...args: unknown[]): ClusterClient {
    const DataClient = this.#DataClient;
    const settings = this.#settings;
    const plan = planMethods(DataClient, this.#delegations, this.#overrides, ClusterClient.has, settings);
    return new ClusterClient({ settings, methods: plan.methods, DataClient, args }, this.#overrides, plan.undelegated);
  }
}

export function build<Class extends DataClientClass>(DataClient: Class, options?: ClusterOptions): Builder<Class> {
  if (typeof DataClient !== 'function') {
    throw new ClusterError('BAD_ARGUMENT', `cluster() takes the real client's class, not ${typeof DataClient}`);
  }
  const settings = resolveOptions(
    DataClient.name || `anonymous-${hash(String(DataClient)).slice(0, 12)}`,
    options ?? {},
  );
  // The methods of a client exist only at run time; `Builder` derives their types from the class.
  return new ClientBuilder(DataClient as unknown as Recipe['DataClient'], settings) as unknown as Builder<Class>;
}
