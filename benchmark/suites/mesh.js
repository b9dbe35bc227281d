const { mpmPlace, filePlace } = require('../../test/mesh/support');
const { startNats, startRedis } = require('../../test/support/servers');

const requester = require.resolve('../programs/mesh_requests');
const jobber = require.resolve('../programs/mesh_jobs');

async function meshRouter({ fork }) {
  const { url, options } = await mpmPlace();
  await (await fork(requester)).lead(url, options.cluster);
  return [url, options.cluster];
}

async function natsRouter({ defer }) {
  const nats = await startNats();
  defer(() => nats.close());
  return [nats.url, undefined];
}

const requests =
  (startRouter, { workers = 2, reportsLoad = false, ...work }) =>
  async context => {
    const place = await startRouter(context);
    for (let half = 0; half < 2; half++)
      await (await context.fork(requester)).serve(...place, workers / 2, reportsLoad);
    const caller = await context.fork(requester);
    await caller.connect(...place);
    return () => caller.measure({ ...work, seconds: context.seconds });
  };

const againstNats = (title, method, work) => ({
  title,
  method,
  unit: 'requests/s',
  contenders: { 'cluster-baton': requests(meshRouter, work), NATS: requests(natsRouter, work) },
});

const withPeers = (title, method, work) => ({
  title,
  method,
  unit: 'requests/s',
  contenders: {
    '1,000 workers': requests(meshRouter, { ...work, workers: 1000 }),
    '2 workers': requests(meshRouter, work),
  },
});

async function joined({ fork }, url) {
  const program = await fork(jobber);
  await program.join(url);
  return program;
}

async function meshStorage(context) {
  const { url, close } = filePlace();
  context.defer(close);
  await joined(context, url);
  return url;
}

async function redisStorage({ defer }) {
  const redis = await startRedis(['--appendonly', 'yes', '--appendfsync', 'always']);
  defer(() => redis.close());
  return redis.url;
}

const jobs = (startStorage, work) => async context => {
  const url = await startStorage(context);
  const [producer, consumer] = [await joined(context, url), await joined(context, url)];
  await consumer.consume(url);
  const count = context.quick ? 640 : work.count;
  return async () => {
    const start = performance.now();
    await Promise.all([consumer.expect(count), producer.produce({ ...work, count })]);
    return (count * 1000) / (performance.now() - start);
  };
};

const againstBullMq = (title, work) => ({
  title,
  method:
    'One process adds jobs, 256 in flight, and another acknowledges them, holding up to 256. A round ends when the last ' +
    'acknowledgement is confirmed. BullMQ removes completed jobs, and `addBulk` takes 64 at a time.',
  unit: 'jobs/s',
  must: 2,
  contenders: {
    'cluster-baton': jobs(meshStorage, work),
    BullMQ: jobs(redisStorage, work),
    'BullMQ (addBulk)': jobs(redisStorage, { ...work, inBulk: true }),
  },
});

const BATCH = 10_000;

const dispatch =
  depth =>
  async ({ fork }) => {
    const program = await fork(require.resolve('../programs/mesh_dispatch'));
    await program.add(depth);
    return () => program.measure(BATCH);
  };

async function drainAndRefill(program) {
  const rate = await program.drain(BATCH);
  await program.produce({ count: BATCH, size: 20 });
  return rate;
}

function atDepths(round) {
  const contender =
    (depth, unmatched = 0) =>
    async context => {
      const shrink = count => (context.quick ? Math.min(count, 2 * BATCH) : count);
      const program = await joined(context, await meshStorage(context));
      if (unmatched) await program.produce({ count: shrink(unmatched), size: 20, unmatched: true });
      await program.produce({ count: shrink(depth), size: 20 });
      return () => round(program, shrink);
    };
  return {
    unit: 'jobs/s',
    against: ['10,000 waiting'],
    contenders: {
      '1,000,000 waiting': contender(1_000_000),
      '10,000 behind 1,000,000 that nobody matches': contender(BATCH, 1_000_000),
      '10,000 waiting': contender(BATCH),
    },
  };
}

module.exports = {
  title: 'The mesh',
  about:
    'The leader is a process of its own, as a broker is, so every message crosses two sockets. Requests go from one ' +
    'caller to two worker processes, which return the payload: by a query on metadata, or by a NATS queue group. Jobs ' +
    'are flushed to the disk before they are confirmed on both sides: Redis runs with `appendfsync always`.',
  cases: {
    request: {
      ...againstNats('Routed requests, 256 in flight', 'Objects of about 50 bytes.', { inFlight: 256 }),
      must: 2,
      chart: true,
    },
    'request-records': againstNats('Routed requests of 4 KB, 64 in flight', 'Nested records.', {
      inFlight: 64,
      kind: 'record',
    }),
    'request-single': againstNats('One routed request at a time', 'Objects of about 50 bytes.', { inFlight: 1 }),
    jobs: { ...againstBullMq('Jobs of 40 bytes, added and acknowledged', { count: 6400, size: 20 }), chart: true },
    'jobs-large': againstBullMq('Jobs of 4 KB, added and acknowledged', { count: 3200, size: 4000 }),
    dispatch: {
      title: 'Dispatch alone, by depth',
      method:
        "The leader's work to pick a job, write its delivery and apply its acknowledgement, with no socket or disk.",
      unit: 'µs a job',
      better: 'lower',
      must: 0.8,
      goal: 1,
      rounds: 21,
      contenders: { '1,000,000 waiting': dispatch(1_000_000), '10,000 waiting': dispatch(BATCH) },
    },
    drain: {
      title: 'Jobs taken from a deep queue',
      method: 'A consumer takes and acknowledges 10,000 jobs, holding up to 256. The queue is refilled between rounds.',
      must: 0.8,
      goal: 1,
      rounds: 21,
      ...atDepths(drainAndRefill),
    },
    backlog: {
      title: 'Jobs through a deep queue',
      method:
        'A consumer acknowledges 100,000 jobs and adds one for each, so the depth stays the same. This includes the ' +
        "cost of a growing file and of keeping each job in the leader's memory. At a depth of 1,000,000 about one " +
        'round in five also has a snapshot, during which nothing is delivered: it is the low end of the range.',
      must: 0.8,
      ...atDepths((program, shrink) => program.cycle(shrink(100_000))),
    },
    peers: withPeers('Requests by a condition, among 1,000 workers', '64 in flight. All the workers match.', {
      inFlight: 64,
    }),
    'peers-key': withPeers('Requests by key, among 1,000 workers', '64 in flight, each with a new key.', {
      inFlight: 64,
      query: 'key',
    }),
    'peers-load': withPeers(
      'Requests by `$min`, among 1,000 workers whose load changes',
      'One at a time. The worker updates its metadata before it replies, so each query scans every worker.',
      { inFlight: 1, query: 'selector', reportsLoad: true },
    ),
  },
};
