const assert = require('node:assert');
const { DURABLE, ask, connectionsOf, newName } = require('../../test/hosts/support');
const { startRedis } = require('../../test/support/servers');
const { clock } = require('../harness/measure');

const program = require.resolve('../programs/hosts');
const WORKERS_EACH = 4;
const sum = numbers => numbers.reduce((a, b) => a + b, 0);

async function startFleet({ fork, defer }, hosts, options, each = WORKERS_EACH) {
  const redis = await startRedis(DURABLE);
  defer(() => redis.close());
  const scopes = Array.from({ length: hosts }, newName);
  const workers = await Promise.all(Array.from({ length: hosts * each }, () => fork(program)));
  await Promise.all(
    workers.map((worker, index) => worker.open(redis.url, { ...options, scope: scopes[index % hosts] })),
  );
  return { redis, workers };
}

/** What the server has spent so far, by its own account. */
async function effortOf(redis) {
  const info = await ask(redis, 'INFO');
  const field = name => Number(new RegExp(`^${name}:([\\d.]+)`, 'm').exec(info)[1]);
  return { cpu: field('used_cpu_sys') + field('used_cpu_user'), sent: field('total_net_output_bytes') };
}

const delivering = (load, options) => async context => {
  const { redis, workers } = await startFleet(context, 2, options);
  await Promise.all(workers.map(worker => worker.listen()));
  const connections = await connectionsOf(redis);
  let earlier = 0;
  return async () => {
    const [before, start] = [await effortOf(redis), clock()];
    const total = sum(
      await Promise.all(workers.map((worker, index) => worker.write(index, { ...load, seconds: context.seconds }))),
    );
    await Promise.all(workers.map(worker => worker.heard(total)));
    const [elapsed, after, changes] = [clock() - start, await effortOf(redis), total - earlier];
    earlier = total;
    return {
      value: (changes * workers.length * 1000) / elapsed,
      'Redis µs/change': ((after.cpu - before.cpu) * 1e6) / changes,
      'Redis bytes out/change': (after.sent - before.sent) / changes,
      connections,
    };
  };
};

const delivery = (load, title) => ({
  title,
  method:
    `4 workers on each of 2 hosts all write, ${load.inFlight} in flight each, and all keep a replica. ` +
    'A delivery is one change reaching one worker, which checks its order. ' +
    'Used directly, Redis gets either one `XADD` for a change, or one script that does `SET` and `PUBLISH`.',
  unit: 'deliveries/s',
  // Eight processes on few cores take long to compile their hot paths.
  seconds: 1.2,
  rounds: 3,
  contenders: {
    'cluster-baton': delivering(load, {}),
    'Redis stream, @redis/client': delivering(load, { driver: '@redis/client', over: 'stream' }),
    'Redis pub/sub, @redis/client': delivering(load, { driver: '@redis/client' }),
    'Redis pub/sub, ioredis': delivering(load, { driver: 'ioredis' }),
  },
});

const contending = (hosts, inFlight, options) => async context => {
  const { workers } = await startFleet(context, hosts, options);
  await Promise.all(workers.map(worker => worker.hold()));
  let total = 0;
  return async () => {
    const start = clock();
    const made = sum(
      await Promise.all(workers.map(worker => worker.increment({ inFlight, seconds: context.seconds }))),
    );
    const elapsed = clock() - start;
    assert.equal(await workers[0].count(), (total += made));
    return (made * 1000) / elapsed;
  };
};

const contention = hosts => ({
  title: `Read-modify-write of one key from ${hosts} ${hosts === 1 ? 'host' : 'hosts'}`,
  method:
    '4 workers on each host add 1 to the same counter in Node, one change at a time, and the total is checked. ' +
    'Used directly, Redis gets a `GET` and then a compare-and-set script, until that succeeds.',
  unit: 'changes/s',
  rounds: 3,
  against: ['Redis, @redis/client'],
  contenders: {
    'cluster-baton, a document': contending(hosts, 1, { by: 'update' }),
    'cluster-baton, a document, 16 in flight': contending(hosts, 16, { by: 'update' }),
    'cluster-baton, compareAndSet': contending(hosts, 1, { by: 'compareAndSet' }),
    'Redis, @redis/client': contending(hosts, 1, { driver: '@redis/client' }),
  },
});

const expiring = context => async () => {
  const { workers } = await startFleet(context, 2, {}, 1);
  const start = clock();
  await workers[1].kill('SIGSTOP');
  const end = await workers[0].alone();
  await workers[1].kill();
  return end - start;
};

module.exports = {
  title: 'Several hosts',
  about:
    'A host is a group of processes with a scope, and so a leader, of its own. All run on one machine with Redis, ' +
    'which flushes to the disk before it confirms (`appendfsync always`). ioredis pipelines automatically.',
  cases: {
    delivery: { ...delivery({ size: 20, inFlight: 64 }, 'Changes of 60 bytes delivered'), must: 2, chart: true },
    'delivery-deep': delivery({ size: 20, inFlight: 256 }, 'Changes of 60 bytes delivered, 256 in flight'),
    'delivery-large': delivery({ size: 4000, inFlight: 16 }, 'Changes of 4 KB delivered'),
    'delivery-single': delivery({ size: 20, inFlight: 1 }, 'Changes of 60 bytes delivered, one at a time'),
    'contention-1': contention(1),
    'contention-2': contention(2),
    'contention-3': contention(3),
    expiry: {
      title: 'Until a silent host is given up',
      method:
        'Stops a host just after it has renewed its lease, with default options, and waits for its peer to leave.',
      unit: 'ms',
      better: 'lower',
      rounds: 3,
      warmUp: false,
      limits: { value: 10_000 },
      contenders: { 'cluster-baton': expiring },
    },
  },
};
