/// <reference types="node" preserve="true" />
import * as api from './api_client_base.js';
import { build } from './client/builder.js';
import type * as call from './client/call.js';
import * as controls from './client/controls.js';
import type * as diagnostics from './client/diagnostics.js';
import type * as logger from './client/logger.js';
import type * as methods from './client/methods.js';
import * as mirrors from './client/mirror.js';
import type * as options from './client/options.js';
import type * as types from './client/types.js';
import * as jobs from './client/while_leader.js';
import * as errors from './errors.js';
import type * as host from './host/host.js';
import * as job from './host/job.js';
import type * as codec from './protocol/codec.js';
import type * as link from './protocol/link.js';

/** Begins a client of `DataClient` that shares one real instance with the other processes of its group. */
function cluster<Class extends types.DataClientClass, Auto extends boolean = true>(
  DataClient: Class,
  options?: options.ClusterOptions & { autoGenerate?: Auto },
): types.Builder<Class, object, Auto> {
  return build(DataClient, options) as types.Builder<Class, object, Auto>;
}

namespace cluster {
  export import APIClientBase = api.APIClientBase;
  export import ClusterError = errors.ClusterError;
  export import callSignal = job.callSignal;
  export import close = controls.close;
  export import mirror = mirrors.mirror;
  export import resign = controls.resign;
  export import status = controls.status;
  export import whileLeader = jobs.whileLeader;
  export import withOptions = controls.withOptions;

  export type APIClientOptions = api.APIClientOptions;
  export type Builder<Class extends types.DataClientClass, Chosen = object, Auto = true> = types.Builder<
    Class,
    Chosen,
    Auto
  >;
  export type CallEvent = diagnostics.CallEvent;
  export type CallOptions = call.CallOptions;
  export type Client<Real, Chosen = object, Auto = true> = types.Client<Real, Chosen, Auto>;
  export type ClientBase = types.ClientBase;
  export type ClusterEvents = types.ClusterEvents;
  export type ClusterOptions = options.ClusterOptions;
  export type DelegateKind = link.DelegateKind;
  export type DelegateOptions = methods.DelegateOptions;
  export type ElectionEvent = diagnostics.ElectionEvent;
  export type FollowerStatus = link.FollowerStatus;
  export type LeasedTask = jobs.LeasedTask;
  export type LeaseOptions = jobs.LeaseOptions;
  export type Logger = logger.Logger;
  export type Mirror<Value> = mirrors.Mirror<Value>;
  export type StallEvent = diagnostics.StallEvent;
  export type Status = controls.Status;
  export type Task = jobs.Task;
  export type TraceHook = host.TraceHook;
  export type Transcode = codec.Transcode;
}

export = cluster;
