export { joinMesh } from './join.js';
export type { MeshPeer } from './peer.js';
export type { Condition, Metadata, Query, Selector } from './query/types.js';
export type * from './types.js';
