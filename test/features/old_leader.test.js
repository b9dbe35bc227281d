const assert = require('node:assert/strict');
const cluster = require('cluster-baton');
const { storage } = require('../fixtures/features/upstream.js');
const { until } = require('../support/until.js');
const { collect, failOver, useGroup } = require('./group.js');

describe('under a cluster-client leader', () => {
  const group = useGroup();
  let leader, client;

  beforeEach(async () => {
    leader = group.spawn();
    await leader.run(({ leadWithClusterClient }, port) => leadWithClusterClient(port), group.port);
    client = await group.client({ allowUnauthenticated: true, traced: true });
  });

  it('refuses a stream by name, and has a status without counts', async () => {
    await assert.rejects(collect(client.count(1)), { code: 'OLD_PEER', message: /no streams/ });
    const { role, leaderPid, followers } = await cluster.status(client);
    assert.deepEqual([role, leaderPid, followers], ['follower', undefined, []]);
    assert.equal(await cluster.resign(client), false);
  });

  it('keeps deadlines and signals, and sends no trace context', async () => {
    await assert.rejects(client.hurried('a'), { code: 'RESPONSE_TIMEOUT' });
    await assert.rejects(cluster.withOptions(client, { signal: AbortSignal.timeout(5) }).hold('a'), {
      code: 'ABORTED',
    });
    assert.deepEqual(await storage.run('caller', client.echo, 1), [1]);
  });

  it('carries a mirror and an idempotent call over to the next leader', async () => {
    const view = await cluster.mirror(client, 'config');
    assert.deepEqual([view.value, view.stale], ['old', false]);
    const call = client.repeatable('a');
    await client.echo();
    await failOver(leader, client);
    await client.open('a');
    assert.equal(await call, process.pid);
    await until(() => !view.stale);
    assert.deepEqual(view.value, { pid: process.pid });
  });
});
