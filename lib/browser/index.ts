export type { DocumentEvent, Reducer } from '../state/documents/rules.js';
export type { Json } from '../state/json.js';
export type { Operation, TreeChange } from '../state/tree/operations.js';
export { connect } from './client.js';
export type { Client, ConnectOptions } from './client.js';
export type { RemoteDocument } from './document.js';
export type { RemoteTree, RemoteView } from './tree.js';
