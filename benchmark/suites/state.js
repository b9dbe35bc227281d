const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { startRedis } = require('../../test/support/servers');

const program = require.resolve('../programs/state');

/** A follower of a new store, whose leader is another process. */
async function follower({ fork, defer }) {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'baton-state-'));
  defer(() => fs.rmSync(folder, { recursive: true, force: true }));
  const [leader, client] = [await fork(program), await fork(program)];
  await leader.open('baton', `file:${folder}`);
  await client.open('baton', `file:${folder}`);
  return client;
}

const redisThrough =
  library =>
  async ({ fork, defer }) => {
    const redis = await startRedis(['--appendonly', 'yes', '--appendfsync', 'always']);
    defer(() => redis.close());
    const client = await fork(program);
    await client.open(library, redis.url);
    return client;
  };

const filled = (connect, keys, round) => async context => {
  const client = await connect(context);
  await client.fill(keys);
  return () => round(client, context.seconds);
};

const beside = round => ({
  'cluster-baton': filled(follower, 10_000, round),
  'Redis, @redis/client': filled(redisThrough('@redis/client'), 10_000, round),
  'Redis, ioredis': filled(redisThrough('ioredis'), 10_000, round),
});

const writes = (size, title) => ({
  title,
  method: 'Sets scattered keys among 10,000, then reads the last one back.',
  unit: 'writes/s',
  contenders: beside((client, seconds) => client.write({ seconds }, size)),
});

const reads = (inFlight, title) => ({
  title,
  method: 'Reads scattered keys among 10,000 and checks each value: `view.get`, or `GET` and `JSON.parse`.',
  unit: 'reads/s',
  contenders: beside((client, seconds) => client.read(seconds, inFlight)),
});

const keyCount = keys => context => {
  const count = context.quick ? 10_000 : 700_000;
  return filled(follower, context.quick ? Math.min(keys, 10_000) : keys, client => client.write({ count }))(context);
};

const listLength = length => async context => {
  const client = await follower(context);
  await client.fillList(length);
  return () => client.append(context.seconds);
};

module.exports = {
  title: 'Shared state',
  about:
    'The client is a follower, so every write crosses a socket. Both sides flush to the disk before they confirm: ' +
    'Redis runs with `appendfsync always`, and ioredis with automatic pipelining.',
  cases: {
    write: { ...writes(20, 'Confirmed writes of 60 bytes, 256 in flight'), must: 2, chart: true },
    'write-large': writes(4000, 'Confirmed writes of 4 KB, 256 in flight'),
    read: { ...reads(1, 'Replica reads, against one Redis GET at a time'), must: 100 },
    'read-pipelined': { ...reads(256, 'Replica reads, against 256 Redis GETs in flight'), must: 100 },
    keys: {
      title: 'Writes as the tree grows',
      method: 'A round is 700,000 writes to scattered keys, 256 in flight, which is enough to include a compaction.',
      unit: 'writes/s',
      must: 0.5,
      goal: 0.8,
      rounds: 3,
      warmUp: false,
      contenders: { '1,000,000 keys': keyCount(1_000_000), '1,000 keys': keyCount(1000) },
    },
    list: {
      title: 'Appends as a list grows',
      method: 'Appends an item and removes the last by turns, 256 in flight.',
      unit: 'changes/s',
      must: 0.8,
      contenders: { '100,000 items': listLength(100_000), '1,000 items': listLength(1000) },
    },
  },
};
