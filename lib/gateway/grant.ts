import { ClusterError } from '../errors.js';
import { checkPermission } from '../state/documents/rules.js';
import type { DocumentEvent, DocumentKind, DocumentKinds, Permission } from '../state/index.js';
import { checkKey } from '../state/tree/keys.js';

export interface DocumentGrant<Name = string, State = unknown, Spec = unknown> {
  kind: Name;
  id: string;
  permission: Permission<State, Spec>;
  /** Which events this client hears. All, unless given. */
  eventFilter?(this: void, event: DocumentEvent): boolean;
}

/** Each key stands for itself and all below it, and '' for the whole tree. What may be written may be read. */
export interface TreeGrant {
  read?: readonly string[];
  write?: readonly string[];
}

type AnyDocumentGrant<Kinds> = {
  [Name in keyof Kinds & string]: Kinds[Name] extends DocumentKind<infer State, infer Spec>
    ? DocumentGrant<Name, State, Spec>
    : never;
}[keyof Kinds & string];

/** What one connection may do: a document, parts of the tree, or both. */
export type Grant<Kinds = DocumentKinds> = {
  /** Who it is. Two users never share a writer's identity, and `reauthorize` goes by it. */
  user?: string;
} & ((AnyDocumentGrant<Kinds> & { tree?: TreeGrant }) | { kind?: undefined; tree: TreeGrant });

export interface Access {
  user: string | undefined;
  document: DocumentGrant | undefined;
  readable: readonly string[];
  writable: readonly string[];
}

const FIELDS = ['user', 'kind', 'id', 'permission', 'eventFilter', 'tree'];

function bad(message: string): ClusterError {
  return new ClusterError('BAD_ARGUMENT', `authorize returned a bad grant: ${message}`);
}

function checkRoots(roots: unknown = []): string[] {
  if (!Array.isArray(roots)) throw bad('tree.read and tree.write are lists of keys');
  for (const root of roots) checkKey(root, { root: true });
  return [...(roots as string[])];
}

/** Whatever is missing or misspelt allows nothing. */
export function checkGrant(grant: Grant): Access {
  const { user, tree } = grant;
  const unknown = Object.keys(grant).find(field => !FIELDS.includes(field));
  if (unknown !== undefined) throw bad(`${unknown} is not one of ${FIELDS.join(', ')}`);
  if (user !== undefined && typeof user !== 'string') throw bad('user must be a string');
  if (tree !== undefined && !(tree?.read ?? tree?.write)) throw bad('tree needs read or write, each a list of keys');
  const writable = checkRoots(tree?.write);
  const access = { user, document: undefined, readable: [...checkRoots(tree?.read), ...writable], writable };
  if (grant.kind === undefined) {
    if (!tree) throw bad('it needs kind, id and permission, or tree');
    return access;
  }
  const { kind, id, permission, eventFilter } = grant;
  checkPermission(permission);
  if (eventFilter !== undefined && typeof eventFilter !== 'function') throw bad('eventFilter must be a function');
  return { ...access, document: { kind, id, permission, eventFilter } };
}
