const assert = require('node:assert/strict');
const { once } = require('node:events');
const { until } = require('../support/until');
const { DURABLE, ask, connectionsOf, newHost, useRedis, useWorld } = require('./support');

const range = length => Array.from({ length }, (_, n) => n);
const append = ({ tree }, item) => tree.splice('list', -1, 0, item);

describe('a store on several hosts', () => {
  const redis = useRedis();
  const world = useWorld();
  let url;
  let meta;
  beforeEach(() => {
    ({ url } = redis.newPlace());
    const prefix = new URL(url).searchParams.get('prefix');
    meta = `${prefix}:{${prefix}/state}:meta`;
  });
  const through = proxy => url.replace(redis.url, proxy.url);

  it('gives all hosts one order, and loses nothing that they write at once', async () => {
    const hosts = await Promise.all(range(3).map(() => world.open(url)));
    assert.ok(hosts.every(({ isLeader }) => isLeader));
    const views = await Promise.all(hosts.map(({ tree }) => tree.listen('list')));
    await hosts[0].documents('boards').create('a', { count: 0 });
    await Promise.all(
      hosts.map(async (store, host) => {
        for (const n of range(50)) {
          await append(store, `${host} ${n}`);
          await store.documents('boards').update('a', ({ count }) => ({ count: ['=', count + 1] }));
        }
      }),
    );
    for (const store of hosts) assert.deepEqual(await store.documents('boards').get('a'), { count: 150 });
    const list = views[0].get('list');
    for (const view of views) assert.deepEqual(view.get('list'), list);
    for (const host of range(3)) {
      assert.deepEqual(
        list.filter(item => item.startsWith(host)),
        range(50).map(n => `${host} ${n}`),
      );
    }
  });

  it('lets a read see what another host has had confirmed', async () => {
    const [a, b] = [await world.open(url), await world.open(url)];
    for (const n of range(200)) {
      await a.tree.set('n', n);
      assert.equal(await b.tree.get('n'), n);
    }
  });

  it('keeps a read ahead of the write that follows it', async () => {
    const store = await world.open(url);
    for (const n of range(100)) {
      const reads = [store.tree.get('n'), Promise.resolve().then(() => store.tree.get('n'))];
      await Promise.resolve();
      await store.tree.set('n', n);
      assert.deepEqual(await Promise.all(reads), Array(2).fill(n === 0 ? undefined : n - 1));
    }
  });

  it('carries computed keys and transient values across, never ahead of what was stored before them', async () => {
    const [a, b] = [await world.open(url), await world.open(url)];
    await a.tree.compute('answer', () => 42);
    assert.equal(await b.tree.get('answer'), 42);
    const heard = [];
    await b.tree.listen('x', ({ value }) => heard.push(value));
    for (const n of range(100)) await a.tree.set('x', n, { transient: n >= 50 });
    await until(() => heard.length === 100);
    assert.deepEqual(heard, range(100));
  });

  it('keeps stores apart by prefix and by database, and uses no key outside its prefix', async () => {
    const server = await world.redis();
    const urls = ['?prefix=a', '?prefix=b', '/1?prefix=a'].map(rest => server.url + rest);
    const options = newHost();
    const stores = await Promise.all(urls.map(each => world.open(each, options)));
    for (const [index, { tree }] of stores.entries()) await tree.set(`key${index}`, 1);
    for (const [index, { tree }] of stores.entries()) assert.deepEqual(await tree.entries(), [[`key${index}`, 1]]);
    for (const key of await ask(server, 'KEYS', '*')) assert.match(key, /^([ab]):\{\1\/state\}:/);
  });

  it('applies a change once although its confirmation was lost and it was stored twice', async () => {
    const proxy = await world.proxy(redis);
    const [a, b] = [await world.open(through(proxy)), await world.open(url)];
    const before = Number(await ask(redis, 'HGET', meta, 'head'));
    proxy.mute();
    const writing = append(a, 'once');
    await until(() => b.tree.get('list'));
    proxy.reset();
    await writing;
    await append(a, 'next');
    assert.deepEqual(await b.tree.get('list'), ['once', 'next']);
    assert.equal(Number(await ask(redis, 'HGET', meta, 'head')), before + 3);
  });

  it('trims the log, and brings a host that was cut off up to date from the snapshot', async () => {
    const proxy = await world.proxy(redis);
    const [a, b] = [await world.open(through(proxy)), await world.open(url)];
    await a.tree.set('this/mine', 1);
    const view = await a.tree.listen('list');
    proxy.cut();
    const position = Number(await ask(redis, 'HGET', meta, 'head'));
    const waiting = append(a, 'late');
    for (const n of range(30)) await Promise.all([append(b, n), b.tree.set(`big/${n % 3}`, `${n}`.padEnd(2 ** 19))]);
    await until(async () => Number(await ask(redis, 'HGET', meta, 'trimmed')) > position);
    assert.ok((await ask(redis, 'XLEN', meta.replace(/meta$/, 'log'))) < 25);
    proxy.reset();
    await waiting;
    await until(() => !view.stale);
    assert.deepEqual(view.get('list'), [...range(30), 'late']);
    assert.deepEqual([await a.tree.get('this/mine'), (await a.tree.get('big/2')).trim()], [1, '29']);
    assert.deepEqual([a.errors, b.errors], [[], []]);
  });

  it('marks reads stale while Redis is away, bounds the wait of writes, and carries on after a restart', async () => {
    const server = await world.redis(DURABLE);
    const host = newHost();
    const [leader, follower] = [await world.open(server.url, host), await world.open(server.url, host)];
    const hasty = await world.open(server.url, { timeout: 300 });
    await append(leader, 1);
    const view = await follower.tree.listen('list');
    await Promise.all([once(follower, 'stale'), server.stop()]);
    assert.deepEqual(
      [leader.stale, view.stale, view.get('list'), await follower.tree.get('list')],
      [true, true, [1], [1]],
    );
    const patient = append(follower, 2);
    await assert.rejects(hasty.tree.set('x', 1), { code: 'UNCONFIRMED' });
    await server.start();
    await patient;
    await until(() => !view.stale && !hasty.stale);
    assert.deepEqual(
      [view.get('list'), await hasty.tree.get('list')],
      [
        [1, 2],
        [1, 2],
      ],
    );
    assert.deepEqual([leader.errors, follower.errors], [[], []]);
  });

  it('lets a leader that takes over during an outage wait it out, or close', async () => {
    const server = await world.redis(DURABLE);
    const host = { ...newHost(), timeout: 400 };
    const leader = await world.fork(server.url, host);
    const stores = [await world.open(server.url, host), await world.open(server.url, host)];
    await append(stores[0], 1);
    await server.stop();
    await leader.kill();
    await assert.rejects(stores[0].tree.set('x', 1), { code: 'UNCONFIRMED' });
    const successor = await until(() => stores.find(({ isLeader }) => isLeader));
    await successor.close();
    await server.start();
    const last = stores.find(store => store !== successor);
    await until(() => !last.stale);
    await append(last, 2);
    assert.deepEqual(await last.tree.get('list'), [1, 2]);
  });

  it('closes at once while Redis is away, and lets the process exit', async () => {
    const server = await world.redis();
    const child = await world.fork(server.url, { timeout: 300 });
    await server.stop();
    await child.run(({ store }) => store.close());
    assert.equal(await child.finish(), 0);
  });

  it('refuses writes while Redis is full, still reads, and recovers', async () => {
    const server = await world.redis();
    const store = await world.open(server.url);
    await append(store, 1);
    await ask(server, 'CONFIG', 'SET', 'maxmemory', '1');
    await assert.rejects(append(store, 2), { code: 'STORE_FULL' });
    assert.deepEqual(await (await world.open(server.url)).tree.get('list'), [1]);
    await ask(server, 'CONFIG', 'SET', 'maxmemory', '0');
    await append(store, 3);
    assert.deepEqual(await store.tree.get('list'), [1, 3]);
  });

  it('holds two connections for a host, however many workers it has', async () => {
    const server = await world.redis();
    const count = () => connectionsOf(server);
    const host = newHost();
    await world.open(server.url, host);
    assert.equal(await count(), 2);
    const workers = await Promise.all(range(4).map(() => world.fork(server.url, host)));
    for (const worker of workers) await worker.run(({ store }) => store.tree.set('this/busy', true));
    assert.equal(await count(), 2);
    await world.open(server.url);
    assert.equal(await count(), 4);
  });

  it('refuses a newer format and a damaged log, and changes neither', async () => {
    const store = await world.open(url);
    for (const n of range(3)) await append(store, n);
    await store.close();
    await ask(redis, 'HSET', meta, 'format', '2');
    await assert.rejects(world.open(url), { code: 'STORE_FORMAT', message: /format 2.*upgrade/ });
    await ask(redis, 'HSET', meta, 'format', '1');
    await ask(redis, 'XDEL', meta.replace(/meta$/, 'log'), '3-0');
    await assert.rejects(world.open(url), { code: 'STORE_DAMAGED', message: /entry 3 of its log is missing/ });
    await ask(redis, 'DEL', meta);
    await assert.rejects(world.open(url), { code: 'STORE_DAMAGED', message: /meta is missing/ });
    assert.equal(await ask(redis, 'XLEN', meta.replace(/meta$/, 'log')), 4);
  });
});
