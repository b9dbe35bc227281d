const assert = require('node:assert/strict');
const { once } = require('node:events');
const { AT_LEAST_ONCE, AT_MOST_ONCE } = require('shared-reducer/frontend');
const { scratch } = require('../support/install');
const { Child } = require('../support/processes');
const { need, startRedis } = require('../support/servers');
const { until } = require('../support/until');
const { DOCUMENT, START, add, browser, cleanUp, defer, frontend, joined, network, serve } = require('./support');

async function startWorker(storeUrl) {
  const worker = new Child(require.resolve('../fixtures/gateway/worker'));
  defer(() => worker.kill());
  worker.port = await worker.run((scope, url) => scope.start(url), storeUrl);
  return worker;
}

/** Keeps eight calls of `write(item)` in flight. The function that it returns stops, and gives the items. */
function keepWriting(name, write) {
  const items = [];
  let isOn = true;
  const lanes = Promise.all(
    Array.from({ length: 8 }, async () => {
      while (isOn) await write(items[items.push(`${name} ${items.length}`) - 1]);
    }),
  );
  return Object.assign(() => ((isOn = false), lanes.then(() => items)), { items });
}

async function progress(writers) {
  const marks = writers.map(({ items }) => items.length + 24);
  await until(() => writers.every(({ items }, n) => items.length > marks[n]), 'every writer to get on');
}

const of = (name, list) => list.filter(item => item.startsWith(`${name} `));

describe('the gateway when the leader is killed', () => {
  afterEach(cleanUp);

  async function killLeaders(storeUrl, kills) {
    let workers = [await startWorker(storeUrl), await startWorker(storeUrl)];
    await workers[0].run(({ store }, state) => store.documents('boards').create('a', state), START);
    const links = [await network(workers[0].port), await network(workers[1].port)];
    const clients = await Promise.all(links.map(link => browser(link.url)));
    const views = await Promise.all(clients.map(client => client.tree.listen('open')));
    const writers = clients.flatMap(({ document, tree }, n) => [
      keepWriting(n, item => document.dispatch({ list: ['push', item] })),
      keepWriting(n, item => tree.splice('open/list', -1, 0, item)),
    ]);
    for (let kill = 0; kill < kills; kill++) {
      await progress(writers);
      const leads = await Promise.all(workers.map(worker => worker.run(({ store }) => store.isLeader)));
      const [leader, survivor] = leads[0] ? workers : workers.reverse();
      workers = [survivor, await startWorker(storeUrl)];
      for (const link of links) if (link.port === leader.port) link.port = workers[1].port;
      await leader.kill();
    }
    await progress(writers);
    const written = await Promise.all(writers.map(stop => stop()));
    const stored = await workers[0].run(async ({ store }) => [
      (await store.documents('boards').get('a')).list,
      await store.tree.get('open/list'),
    ]);
    written.forEach((items, n) => assert.deepEqual(of(n >> 1, stored[n % 2]), items));
    for (const [n, { document }] of clients.entries()) {
      const shown = () => [document.state.list, views[n].get('open/list')];
      await until(() => shown().every((list, at) => list.length >= stored[at].length));
      assert.deepEqual(shown(), stored);
    }
  }

  it("applies each of a browser client's changes once, in order, though its own worker dies too", () =>
    killLeaders(`file:${scratch('gateway')}`, 5));

  it('does the same on a store in Redis', async function () {
    need(this, 'redis-server');
    const redis = await startRedis();
    defer(() => redis.close());
    await killLeaders(redis.url, 2);
  });

  /** A gateway in this process, whose store is led by a worker. */
  async function follow(options) {
    const storeUrl = `file:${scratch('gateway')}`;
    return { leader: await startWorker(storeUrl), ...(await serve({ storeUrl, ...options })) };
  }

  it("repeats and drops nothing of shared-reducer's frontend, though the gateway missed changes", async () => {
    const authorize = ({ request }) => ({ ...DOCUMENT, permission: request.url === '/read' ? 'read' : 'write' });
    const { leader, url, boards } = await follow({ authorize });
    const clients = [AT_LEAST_ONCE, AT_MOST_ONCE].map(deliveryStrategy => frontend({ url }, { deliveryStrategy }));
    const reader = await joined(`${url}/read`);
    const writers = clients.map((client, n) =>
      keepWriting(n, item => client.dispatch.sync([{ list: ['push', item] }])),
    );
    await progress(writers);
    // The leader goes on storing changes, but dies before it has told anyone of them.
    await leader.run(async ({ store }) => {
      process.getBuiltinModule('node:net').Socket.prototype.write = () => true;
      await store.documents('boards').update('a', { count: ['+', 1] });
    });
    await leader.kill();
    await progress(writers);
    const written = await Promise.all(writers.map(stop => stop()));
    const stored = await boards.get('a');
    for (const [n, client] of clients.entries()) {
      assert.deepEqual(of(n, stored.list), written[n]);
      await until(() => client.getState().list.length >= stored.list.length);
      assert.deepEqual(client.getState(), { ...stored, count: 1 });
      assert.ok(client.log.some(([, reason]) => reason === 'graceful shutdown'));
    }
    assert.equal(reader.frames.filter(frame => frame.startsWith('{"init"')).length, 1);
  });

  it('does not call a change refused when the store has not answered', async () => {
    const { leader, url, store } = await follow({ storeOptions: { timeout: 1000 } });
    const [theirs, ours] = [await joined(url), await browser(url)];
    const stale = [];
    ours.on('stale', value => stale.push(value));
    leader.pause();
    theirs.send({ change: add(1), id: 1 });
    await assert.rejects(ours.tree.set('open/a', 1), { code: 'UNCONFIRMED' });
    assert.deepEqual([(await theirs.closed)[0], theirs.frames], [1013, []]);
    await Promise.all([once(store, 'stale'), leader.kill()]);
    await until(() => stale.join() === 'true,false');
  });
});
