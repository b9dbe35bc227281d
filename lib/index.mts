import cluster from './index.js';

export { APIClientBase, type APIClientOptions } from './api_client_base.js';
export type { CallOptions } from './client/call.js';
export { close, resign, type Status, status, withOptions } from './client/controls.js';
export type { CallEvent, ElectionEvent, StallEvent } from './client/diagnostics.js';
export type { Logger } from './client/logger.js';
export type { DelegateOptions } from './client/methods.js';
export { type Mirror, mirror } from './client/mirror.js';
export type { ClusterOptions } from './client/options.js';
export type { Builder, Client, ClientBase, ClusterEvents } from './client/types.js';
export { type LeasedTask, type LeaseOptions, type Task, whileLeader } from './client/while_leader.js';
export { ClusterError } from './errors.js';
export type { TraceHook } from './host/host.js';
export { callSignal } from './host/job.js';
export type { Transcode } from './protocol/codec.js';
export type { DelegateKind, FollowerStatus } from './protocol/link.js';
export { cluster, cluster as default };
