import type { Machines } from '../state/engine/machine.js';
import { Session } from '../state/engine/session.js';
import { nameOf } from './member.js';
import { MeshPeer } from './peer.js';
import { profileOf } from './profile.js';
import type { Metadata } from './query/types.js';
import { Queues } from './queues/machine.js';
import { Routes } from './routes.js';
import type { MeshOptions } from './types.js';

export const machines: Machines = { routes: context => new Routes(context), queues: context => new Queues(context) };

/** A hidden peer can do all that another can, but no query finds it. */
export async function join(url: string, options: MeshOptions<unknown>, hidden: boolean): Promise<MeshPeer> {
  const data = profileOf(options, hidden);
  const name = nameOf(data.namespace, data.application, data.clientId);
  const { timeout, grace, cluster } = options;
  const operations = new Map(Object.entries(options.operations ?? {}));
  let peer!: MeshPeer;
  await Session.open(url, { space: 'mesh', machines, name, data, timeout, grace, cluster }, session => {
    peer = new MeshPeer(session, data, operations, !/^(?:mpm|memory):/i.test(url));
  });
  return peer;
}

/** Joins the mesh at `file:<folder>`, `redis://…`, or `mpm:<id>`, which stores nothing and so has no queues. */
export function joinMesh<Meta = Metadata, Payload = unknown>(
  url: string,
  options: MeshOptions<NoInfer<Meta>>,
): Promise<MeshPeer<Meta, Payload>> {
  return join(url, options, false) as Promise<unknown> as Promise<MeshPeer<Meta, Payload>>;
}
