// Four workers count visits over one Redis connection.
//   npx tsc --project examples/redis && node examples/redis/dist/main.js redis://127.0.0.1:6379
import nodeCluster from 'node:cluster';
import { once } from 'node:events';
import cluster from 'cluster-baton';
import { sharedRedis } from './shared_redis.js';

async function work(url: string): Promise<void> {
  const redis = sharedRedis(url);
  await Promise.all(Array.from({ length: 100 }, () => redis.increment('example:visits')));
  const visits: string | null = await redis.get('example:visits');
  const role = redis.isClusterClientLeader ? 'leader' : 'follower';
  console.log(`worker ${process.pid} (${role}) has counted 100 visits of ${visits} so far`);

  process.send?.(role);
  await once(process, 'disconnect');
  await cluster.close(redis);
}

async function supervise(): Promise<void> {
  const workers = Array.from({ length: 4 }, () => nodeCluster.fork());
  const roles = await Promise.all(workers.map(async worker => ({ worker, role: (await once(worker, 'message'))[0] })));
  // The leader goes last, so that nobody takes over only to close.
  roles.sort((a, b) => Number(a.role === 'leader') - Number(b.role === 'leader'));
  for (const { worker } of roles) await once(worker.disconnect(), 'exit');
}

const url = process.argv[2];
if (!url) throw new Error('usage: node main.js REDIS_URL');
void (nodeCluster.isPrimary ? supervise() : work(url));
