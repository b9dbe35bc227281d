const assert = require('node:assert/strict');
const { randomBytes } = require('node:crypto');
const { createClient } = require('@redis/client');
const { freePort } = require('../support/ports');
const { need, startRedis } = require('../support/servers');
const { until } = require('../support/until');
const { runNode } = require('./example');
const { Puppet } = require('./puppet');

describe('a shared Redis client', () => {
  let server, observer;
  let workers = [];

  /** A figure from the server's INFO. */
  const info = async field => Number(new RegExp(`^${field}:(\\d+)`, 'm').exec(await observer.info())[1]);
  /** The server's connections, without the observer's own. */
  const connections = async () => ({
    open: (await info('connected_clients')) - 1,
    opened: (await info('total_connections_received')) - 1,
  });

  beforeEach(async function () {
    need(this, 'redis-server');
    server = await startRedis();
    observer = await createClient({ url: server.url }).connect();
  });

  afterEach(async () => {
    await Promise.all(workers.splice(0).map(worker => worker.kill()));
    observer?.destroy();
    await server?.close();
  });

  async function startWorkers() {
    const args = [server.port, await freePort()];
    workers = Array.from({ length: 4 }, () => new Puppet(require.resolve('../fixtures/redis/worker'), { args }));
  }

  /** Waits until all of `group` follow one of `group`, and returns that one first. */
  function leaderFirst(group) {
    return until(async () => {
      const pids = await Promise.all(group.map(worker => worker.call('leader')));
      const leader = group.find(worker => pids.every(pid => pid === worker.pid));
      return leader && [leader, ...group.filter(worker => worker !== leader)];
    }, 'one leader');
  }

  async function assertCounts(group, from) {
    const counts = (await Promise.all(group.map(worker => worker.call('count', 500)))).flat();
    const expected = Array.from({ length: group.length * 500 }, (_, i) => from + i);
    assert.deepEqual(
      counts.sort((a, b) => a - b),
      expected,
    );
  }

  it('is one connection for four workers, before and after its holder is killed', async () => {
    await startWorkers();
    await assertCounts(workers, 1);
    assert.deepEqual(await connections(), { open: 1, opened: 1 });

    const [leader, ...survivors] = await leaderFirst(workers);
    await leader.kill();
    const ranked = await leaderFirst(survivors);
    await assertCounts(survivors, 2001);
    assert.deepEqual(await connections(), { open: 1, opened: 2 });

    for (const worker of ranked.reverse()) assert.equal(await worker.close(), 0);
    await until(async () => (await connections()).open === 0);
  });

  it("carries binary values and the server's errors between followers", async () => {
    await startWorkers();
    const [, writer, reader] = await leaderFirst(workers);
    const hex = randomBytes(256 * 1024).toString('hex');
    assert.equal(await writer.call('write', 'blob', hex), 'OK');
    assert.equal(await reader.call('read', 'blob'), hex);
    const { name, message } = await reader.call('misuse', 'blob');
    assert.equal(name, 'ReplyError');
    assert.match(message, /^WRONGTYPE/);
  });

  it('examples/redis compiles as strict TypeScript, and its four workers open one connection', async () => {
    await runNode(['node_modules/typescript/bin/tsc', '--project', 'examples/redis']);
    const { stdout } = await runNode(['examples/redis/dist/main.js', server.url]);
    assert.deepEqual(stdout.match(/\((leader|follower)\)/g).sort(), [
      '(follower)',
      '(follower)',
      '(follower)',
      '(leader)',
    ]);
    assert.equal(await observer.get('example:visits'), '400');
    assert.equal((await connections()).opened, 1);
  });
});
