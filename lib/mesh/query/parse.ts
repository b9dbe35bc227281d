import { ClusterError, messageOf } from '../../errors.js';
import { checkJson, getOwn, isObject, isPlain, type Json, type JsonObject } from '../../state/json.js';
import { allOf, COMPARISONS, CONNECTIVES, type Test } from './operators.js';

/** Gives undefined where the path is missing. */
type Reader = (metadata: Json) => Json | undefined;

export interface Ranking {
  kind: string;
  read: Reader;
}

/** A query that has been checked and made ready to run. */
export interface Plan {
  application: string | undefined;
  clientId: string | undefined;
  restricted: boolean;
  optional: boolean;
  droppable: boolean;
  test: Test;
  ranking: Ranking | undefined;
  /** The top-level keys of the metadata that its answer depends on. */
  reads: string[];
}

const MAX_DEPTH = 32;
const MAX_CONDITIONS = 1000;
const QUERY_FIELDS = ['application', 'clientId', 'restricted', 'ops', 'selector', 'key', 'optional', 'droppable'];
const SELECTORS = ['$min', '$max', '$avg'];
const INDEX = /^(?:0|[1-9]\d*)$/;

export function refuse(place: string, problem: string): never {
  throw new ClusterError('BAD_QUERY', `${place} ${problem}`);
}

function objectAt(place: string, value: unknown, fields: string[]): JsonObject {
  if (!isObject(value) || !isPlain(value)) refuse(place, 'must be a plain object');
  for (const field in value) {
    if (fields.includes(field) || value[field] === undefined) continue;
    refuse(`${place}.${field}`, `is unknown; the fields here are ${fields.join(', ')}`);
  }
  return value;
}

export function stringAt(place: string, value: unknown): string | undefined {
  return value === undefined || typeof value === 'string' ? value : refuse(place, 'must be a string');
}

function flagAt(place: string, value: unknown = false): boolean {
  return typeof value === 'boolean' ? value : refuse(place, 'must be true or false');
}

/** A constant that could never satisfy its operator is a mistake. */
function constantAt(place: string, value: unknown, op: unknown): Json {
  try {
    checkJson(value, 'it', MAX_DEPTH);
  } catch (error) {
    refuse(place, `must be plain JSON of at most ${MAX_DEPTH} levels (${messageOf(error)})`);
  }
  if ((op === '$in' || op === '$nin') && !Array.isArray(value)) refuse(place, `must be a list, for ${op}`);
  const isOrdering = op === '$gt' || op === '$gte' || op === '$lt' || op === '$lte';
  if (isOrdering && typeof value !== 'number' && typeof value !== 'string') {
    refuse(place, `must be a number or a string, for ${op}`);
  }
  return value;
}

class Parser {
  readonly reads: string[] = [];
  #conditions = 0;

  list(place: string, list: unknown, depth: number): Test[] {
    if (!Array.isArray(list)) refuse(place, 'must be a list of conditions');
    if (depth > MAX_DEPTH) refuse(place, `is nested more than ${MAX_DEPTH} levels deep`);
    return Array.from(list, (condition, index) => this.#condition(`${place}[${index}]`, condition, depth));
  }

  ranking(place: string, selector: unknown): Ranking {
    const given = Object.entries(objectAt(place, selector, SELECTORS)).filter(([, path]) => path !== undefined);
    if (given.length !== 1) refuse(place, `must have exactly one of ${SELECTORS.join(', ')}`);
    const [kind, path] = given[0]!;
    if (typeof path !== 'string') refuse(`${place}.${kind}`, 'must be a key or a path');
    return { kind, read: path.startsWith('/') ? this.#path(`${place}.${kind}`, path) : this.#reader([path]) };
  }

  #condition(place: string, condition: unknown, depth: number): Test {
    if (++this.#conditions > MAX_CONDITIONS) refuse(place, `is over the limit of ${MAX_CONDITIONS} conditions`);
    if (!isObject(condition)) refuse(place, 'must be a plain object');
    const { op } = condition;
    const connect = CONNECTIVES.get(op);
    if (connect) return connect(this.list(`${place}.with`, objectAt(place, condition, ['op', 'with']).with, depth + 1));
    const holds = COMPARISONS.get(op);
    if (!holds) refuse(`${place}.op`, `must be one of ${[...COMPARISONS.keys(), ...CONNECTIVES.keys()].join(', ')}`);
    const { path, to } = objectAt(place, condition, ['path', 'op', 'to']);
    const readLeft = this.#path(`${place}.path`, path);
    const readRight = this.#operand(`${place}.to`, to, op);
    return metadata => {
      const left = readLeft(metadata);
      const right = readRight(metadata);
      return left !== undefined && right !== undefined && holds(left, right);
    };
  }

  #operand(place: string, to: unknown, op: unknown): Reader {
    if (!isObject(to)) refuse(place, 'must be { value } or { path, default }');
    if (to.path === undefined) {
      const value = constantAt(`${place}.value`, objectAt(place, to, ['value']).value, op);
      return () => value;
    }
    const read = this.#path(`${place}.path`, objectAt(place, to, ['path', 'default']).path);
    const fallback = to.default === undefined ? undefined : constantAt(`${place}.default`, to.default, op);
    return metadata => {
      const value = read(metadata);
      return value === undefined ? fallback : value;
    };
  }

  #path(place: string, path: unknown): Reader {
    if (typeof path !== 'string' || !path.startsWith('/')) refuse(place, 'must be a string that starts with /');
    const segments = path.slice(1).split('/');
    if (!path.includes('~')) return this.#reader(segments);
    if (/~(?![01])/.test(path)) refuse(place, 'must write ~ as ~0, and a / within a key as ~1');
    return this.#reader(segments.map(segment => segment.replaceAll('~1', '/').replaceAll('~0', '~')));
  }

  #reader(segments: string[]): Reader {
    this.reads.push(segments[0]!);
    return metadata => {
      let value: Json | undefined = metadata;
      for (const segment of segments) {
        if (Array.isArray(value)) value = INDEX.test(segment) ? value[Number(segment)] : undefined;
        else value = isObject(value) ? getOwn(value, segment) : undefined;
      }
      return value;
    };
  }
}

/** Throws BAD_QUERY, naming the place of the first fault. */
export function parseQuery(given: unknown): Plan {
  const query = objectAt('query', given, QUERY_FIELDS);
  const parser = new Parser();
  return {
    application: stringAt('query.application', query.application),
    clientId: stringAt('query.clientId', query.clientId),
    restricted: flagAt('query.restricted', query.restricted),
    optional: flagAt('query.optional', query.optional),
    droppable: flagAt('query.droppable', query.droppable),
    test: allOf(query.ops === undefined ? [] : parser.list('query.ops', query.ops, 1)),
    ranking: query.selector === undefined ? undefined : parser.ranking('query.selector', query.selector),
    reads: parser.reads,
  };
}

export function unpackQuery(text: string): Plan {
  return parseQuery(JSON.parse(text));
}
