import { newId } from '../state/engine/engine.js';
import type { Session } from '../state/engine/session.js';
import { deepFreeze, isObject, isPlain, type JsonObject, setOwn } from '../state/json.js';
import { badArgument, checkFields, checkName, jsonText } from './checks.js';
import type { Profile } from './member.js';
import { checkAddress } from './proxy.js';
import type { MeshOptions } from './types.js';

const IDENTITY = ['application', 'clientId', 'namespace', 'metadata', 'restricted', 'address', 'operations'];
const OPTIONS = [...IDENTITY, 'timeout', 'grace', 'cluster'];
const MAX_METADATA_SIZE = 2 ** 16;

/** Keys and their new values; undefined removes one. */
type Patch = [key: string, value: JsonObject[string] | undefined][];

function copyOf(metadata: unknown): JsonObject {
  if (!isObject(metadata) || !isPlain(metadata)) throw badArgument('metadata must be a plain object');
  return deepFreeze(JSON.parse(jsonText('metadata', metadata, MAX_METADATA_SIZE)) as JsonObject);
}

export function profileOf(options: MeshOptions<unknown>, hidden: boolean): Profile {
  const { application, clientId = newId(), namespace = 'default' } = checkFields('joinMesh', options, OPTIONS);
  const { metadata = {}, restricted = false, address, operations = {} } = options;
  if (typeof restricted !== 'boolean') throw badArgument('restricted must be true or false');
  if (
    !isObject(operations) ||
    !isPlain(operations) ||
    Object.values(operations).some(each => typeof each !== 'function')
  ) {
    throw badArgument('operations must be a plain object of functions');
  }
  if (restricted && Object.keys(operations).length > 0) {
    throw badArgument('a restricted peer cannot have operations, since any dispatch would reach it');
  }
  return {
    namespace: checkName('namespace', namespace),
    application: checkName('application', application),
    clientId: checkName('clientId', clientId),
    restricted,
    hidden,
    address: address === undefined ? null : checkAddress(address),
    operations: Object.keys(operations).map(name => checkName("an operation's name", name)),
    metadata: copyOf(metadata),
  };
}

/** A peer's own metadata. Each update is sent on top of those still unconfirmed, so none undoes another. */
export class OwnMetadata {
  confirmed: JsonObject;
  readonly #session: Session;
  readonly #profile: Profile;
  #latest: JsonObject;
  #unconfirmed = 0;

  constructor(session: Session, profile: Profile) {
    this.#session = session;
    this.#profile = profile;
    this.confirmed = this.#latest = profile.metadata;
  }

  async update(changes: unknown): Promise<void> {
    if (!isObject(changes) || !isPlain(changes)) throw badArgument('metadata must be a plain object');
    const merged = { ...this.#latest };
    for (const [key, value] of Object.entries(changes) as Patch) setOwn(merged, key, value);
    const metadata = (this.#latest = copyOf(merged));
    this.#unconfirmed++;
    try {
      await this.#session.setData({ ...this.#profile, metadata });
      this.confirmed = metadata;
    } finally {
      if (--this.#unconfirmed === 0) this.#latest = this.confirmed;
    }
  }
}
