const assert = require('node:assert/strict');
const { once } = require('node:events');
const cluster = require('cluster-baton');
const { connect, Upstream } = require('../fixtures/features/upstream.js');
const { until } = require('../support/until.js');
const { failOver, inEveryRole, noted, useGroup } = require('./group.js');

const { mirror } = cluster;

describe('mirror', () => {
  const group = useGroup();

  inEveryRole(role => {
    it('resolves at the first value, and has a push by the time its call returns', async () => {
      const client = await group.clientAs(role);
      const pending = mirror(client, 'key');
      await client.push('key', 0);
      const view = await pending;
      assert.deepEqual([view.value, view.stale], [0, false]);
      await client.push('key', undefined);
      assert.deepEqual([view.value, view.stale], [undefined, false]);
    });

    it('shares the subscription, outlasts unSubscribe, and gives it up at close', async () => {
      const client = await group.clientAs(role);
      client.subscribe('config', () => {});
      const [first, second] = [await mirror(client, 'config'), await mirror(client, 'config')];
      client.unSubscribe('config');
      await client.push('config', 1);
      first.close();
      first.close();
      await client.push('config', 2);
      assert.deepEqual([first.value, first.stale, second.value, second.stale], [1, true, 2, false]);
      second.close();
      assert.deepEqual(await client.notes(), ['subscribe config', 'unSubscribe config']);
    });

    it('rejects, leaving nothing behind, when no value comes or the real client refuses', async () => {
      const client = await group.clientAs(role, { subscribeTimeout: 150 });
      const errors = [];
      client.on('error', error => errors.push(error));
      await assert.rejects(mirror(client, 'refused'), { code: 'UPSTREAM' });
      assert.deepEqual(errors, []);
      await assert.rejects(mirror(client, 'silent'), { code: 'SUBSCRIBE_TIMEOUT' });
      await noted(client, 'unSubscribe silent');
    });

    it('is stale, or rejects, once its client has closed', async () => {
      const client = await group.clientAs(role);
      const view = await mirror(client, 'config');
      const rejected = assert.rejects(mirror(client, 'silent'), { code: 'CLOSED' });
      await client.close();
      await rejected;
      assert.equal(view.stale, true);
      await assert.rejects(mirror(client, 'config'), { code: 'CLOSED' });
    });
  });

  it('refuses a subscription that keeps no latest value', async () => {
    const create = (options, how) =>
      group.own(
        cluster(Upstream, { port: 0, ...options })
          .delegate('subscribe', 'subscribe', how)
          .create(),
      );
    await assert.rejects(mirror(create({ isBroadcast: false }), 'config'), { code: 'BAD_ARGUMENT' });
    await assert.rejects(mirror(create({}, { replay: false }), 'config'), { code: 'BAD_ARGUMENT' });
    await assert.rejects(mirror(create(), 'config', { method: 'echo' }), { message: /needs echo delegated/ });
    await assert.rejects(mirror({}, 'config'), { code: 'BAD_ARGUMENT' });
  });

  it('uses the subscribe method that it is told to', async () => {
    class Two {
      a(key, listener) {
        listener(`a ${key}`);
      }
      b(key, listener) {
        listener(`b ${key}`);
      }
    }
    const client = group.own(cluster(Two, { port: 0 }).delegate('a', 'subscribe').delegate('b', 'subscribe').create());
    assert.equal((await mirror(client, 1)).value, 'a 1');
    assert.equal((await mirror(client, 1, { method: 'b' })).value, 'b 1');
  });

  it('rejects when there is no leader in time', async () => {
    const client = group.own(connect({ port: group.port, isLeader: false, maxWaitTime: 50 }));
    client.on('error', () => {});
    await assert.rejects(mirror(client, 'config'), { code: 'NO_LEADER' });
    // By now the client's own wait is over, so this one ends by the mirror's.
    await assert.rejects(mirror(client, 'config'), { code: 'NO_LEADER' });
  });

  it('keeps its value, marked stale, from a crash until the next leader', async () => {
    const leader = await group.child();
    const client = await group.client({ isLeader: false });
    await client.push('forgotten', 'old');
    const [config, forgotten] = await Promise.all([mirror(client, 'config'), mirror(client, 'forgotten')]);
    await Promise.all([once(client, 'cluster:lost'), leader.kill()]);
    const late = await mirror(client, 'config');
    for (const view of [config, late]) assert.deepEqual([view.value, view.stale], [{ pid: leader.pid }, true]);

    const next = await group.child();
    await until(() => !config.stale && !late.stale && !forgotten.stale);
    assert.deepEqual([config.value, late.value, forgotten.value], [{ pid: next.pid }, { pid: next.pid }, 'old']);
  });

  it('goes on when its own process takes over, and when that resigns', async () => {
    const client = await group.clientAs('follower');
    const view = await mirror(client, 'config');
    await failOver(group.leader, client);
    await until(() => !view.stale);
    assert.deepEqual(view.value, { pid: process.pid });

    const next = await group.child();
    const resigned = cluster.resign(client);
    assert.equal(view.stale, true);
    await resigned;
    await until(() => !view.stale);
    assert.deepEqual(view.value, { pid: next.pid });
  });
});
