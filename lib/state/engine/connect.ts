import type { EventEmitter } from 'node:events';
import cluster from '../../index.js';
import type { News } from './attachment.js';
import { Engine, type EngineSetup } from './engine.js';

const CALLS = ['attach', 'write', 'call', 'read', 'nextPart', 'watch', 'unwatch', 'post'] as const;

/** The engine as a peer reaches it, in whichever process it runs. */
export interface EngineClient extends EventEmitter, Pick<Engine, (typeof CALLS)[number] | 'close'> {
  readonly isClusterClientLeader: boolean;
  ready(): Promise<void>;
  subscribe(id: string, listener: (news: News) => void): void;
}

export function connect(setup: EngineSetup, options: cluster.ClusterOptions): EngineClient {
  const builder = cluster(Engine, { ...options, autoGenerate: false });
  builder.delegate('subscribe', 'subscribe', { replay: false });
  builder.delegate('unSubscribe', 'unSubscribe');
  builder.delegate('close', 'close');
  // Not `responseTimeout`, which is also how long closing would wait for a leader that is paused.
  for (const name of CALLS) builder.delegate(name, 'invoke', { timeout: setup.timeout });
  return builder.create(setup) as unknown as EngineClient;
}
