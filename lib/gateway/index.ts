import type { Server } from 'node:http';
import { attach } from './gateway.js';
import type { Gateway, GatewayOptions } from './types.js';

export type { DocumentGrant, Grant, TreeGrant } from './grant.js';
export type { Limits } from './limits.js';
export type { Authorize, Gateway, GatewayOptions, Visitor } from './types.js';

/** Serves a store over WebSocket, to `cluster-baton/browser` and to shared-reducer's frontend. */
export function attachGateway<Kinds>(server: Server, options: GatewayOptions<Kinds>): Gateway {
  return attach(server, options as unknown as GatewayOptions);
}
