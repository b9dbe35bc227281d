const assert = require('node:assert/strict');
const { until } = require('../support/until');
const { ask, newHost, useWorld } = require('./support');

const META = 'baton:{baton/state}:meta';
const LOST = { code: 'STORE_LOST' };

describe('a Redis that loses data', () => {
  const world = useWorld();
  const restart = server => server.stop().then(() => server.start());
  const reported = store => until(() => store.errors.find(({ code }) => code === 'STORE_LOST'));

  it('is reported to every process, and refused by new ones until the loss is accepted', async () => {
    const server = await world.redis();
    const host = newHost();
    const stores = [await world.open(server.url, host), await world.open(server.url, host)];
    await stores[0].tree.set('key', 1);
    const view = await stores[1].tree.listen('key');
    await restart(server);
    for (const store of stores) {
      assert.match((await reported(store)).message, /lost data: the store that was there is gone.*HDEL \S+meta lost/);
      await assert.rejects(store.tree.get('key'), LOST);
      await assert.rejects(store.tree.set('key', 2), LOST);
    }
    assert.deepEqual([view.stale, view.get('key')], [true, 1]);
    await assert.rejects(world.open(server.url), LOST);

    await ask(server, 'HDEL', META, 'lost');
    const fresh = await world.open(server.url);
    // The follower takes over with what it remembers, which must not condemn the new store.
    await stores[0].close();
    await until(() => stores[1].isLeader);
    await assert.rejects(stores[1].tree.get('key'), LOST);
    await fresh.tree.set('other', 1);
    assert.deepEqual(await fresh.tree.entries(), [['other', 1]]);
  });

  it('is noticed although the leader died with it', async () => {
    const server = await world.redis();
    const host = newHost();
    const leader = await world.fork(server.url, host);
    const follower = await world.open(server.url, host);
    await follower.tree.set('key', 1);
    const view = await follower.tree.listen('key');
    leader.pause();
    await restart(server);
    await leader.kill();
    await assert.rejects(follower.tree.get('key'), LOST);
    assert.deepEqual([view.stale, view.get('key')], [true, 1]);
  });

  it('is noticed although a new host has made a longer log meanwhile', async () => {
    const server = await world.redis();
    const old = await world.open(server.url);
    const view = await old.tree.listen('key');
    await old.tree.set('key', 'old');
    await ask(server, 'FLUSHALL');
    const writing = world.open(server.url).then(async ({ tree }) => {
      for (let n = 0; n < 10_000; n++) await tree.set('key', 'new');
    });
    await assert.rejects(writing, LOST);
    await reported(old);
    assert.equal(view.get('key'), 'old');
  });

  for (const [title, growth, why] of [
    ['went back to an earlier save', 0, /its log ends at entry \d+, and had reached/],
    ['went back and has grown as long again', 10, /entry \d+ of its log has been replaced/],
  ]) {
    it(`is noticed when it ${title}`, async () => {
      const server = await world.redis();
      const proxy = await world.proxy(server);
      const store = await world.open(proxy.url);
      await store.tree.set('key', 'saved');
      await ask(server, 'SAVE');
      for (const n of [1, 2, 3]) await store.tree.set('key', n);
      proxy.cut();
      await restart(server);
      const other = await world.open(server.url);
      for (let n = 0; n < growth; n++) await other.tree.set('other', n);
      proxy.reset();
      assert.match((await reported(store)).message, why);
      await assert.rejects(other.tree.set('other', 'more'), LOST);

      await ask(server, 'HDEL', META, 'lost');
      assert.equal(await (await world.open(server.url)).tree.get('key'), 'saved');
    });
  }

  for (const isBehind of [false, true]) {
    it(`is ${isBehind ? '' : 'not '}reported when a replica ${isBehind ? 'that was behind' : 'that has everything'} is promoted`, async () => {
      const primary = await world.redis(['--repl-diskless-sync-delay', '0']);
      const replica = await world.redis(['--replicaof', '127.0.0.1', `${primary.port}`]);
      const proxy = await world.proxy(primary);
      const store = await world.open(proxy.url, { timeout: 2000 });
      await store.tree.set('key', 1);
      await until(
        async () => (await ask(replica, 'HGET', META, 'head')) === (await ask(primary, 'HGET', META, 'head')),
      );
      if (isBehind) {
        await ask(replica, 'REPLICAOF', 'NO', 'ONE');
        await store.tree.set('key', 2);
      }
      proxy.target = replica.port;
      proxy.reset();
      if (isBehind) return assert.match((await reported(store)).message, /its log ends at entry/);
      await until(async () => /errorstat_READONLY/.test(await ask(replica, 'INFO', 'errorstats')));
      assert.ok(store.stale);
      await ask(replica, 'REPLICAOF', 'NO', 'ONE');
      await store.tree.splice('list', -1, 0, 1);
      assert.deepEqual([await store.tree.get('key'), store.errors], [1, []]);
    });
  }

  it('is noticed when it has evicted the log', async () => {
    const server = await world.redis();
    const store = await world.open(server.url);
    await ask(server, 'DEL', 'baton:{baton/state}:log');
    await assert.rejects(store.tree.set('key', 1), { ...LOST, message: /log is gone/ });
    // There is nothing to carry on with, so the error must not offer that.
    await ask(server, 'HDEL', META, 'lost');
    await assert.rejects(world.open(server.url), { ...LOST, message: /log is gone.*under a new prefix$/ });
  });

  it('is not taken for a new store with create=false, even if no process has survived', async () => {
    const server = await world.redis();
    await (await world.open(server.url)).close();
    await (await world.open(`${server.url}?create=false`)).close();
    await restart(server);
    await assert.rejects(world.open(`${server.url}?create=false`), { code: 'NO_STORE' });
    assert.deepEqual(await ask(server, 'KEYS', '*'), []);
  });
});
