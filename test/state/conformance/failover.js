const assert = require('node:assert/strict');
const { until } = require('../../support/until');
const { byText } = require('../support');

const range = length => [...Array(length).keys()];

module.exports = place => {
  it('applies the changes in flight exactly once, with their outcomes, when the leader is killed', async () => {
    const leader = await place.fork();
    const store = await place.open();
    const { tree } = store;
    await store.documents('boards').create('a', { items: [] });
    const [view, board] = [await tree.listen('list'), await store.documents('boards').open('a')];
    // It dies on hearing of a change, which is then stored and not yet answered.
    await leader.run(({ store }) =>
      store.tree.listen('once', () => process.kill(process.pid, 'SIGKILL')).then(() => {}),
    );
    const writes = range(500).flatMap(n => [tree.splice('list', -1, 0, n), board.dispatch({ items: ['push', n] })]);
    const swaps = [tree.compareAndSet('once', undefined, 1), tree.compareAndSet('once', undefined, 2)];
    await leader.exited;
    await Promise.all(writes);
    assert.deepEqual(await Promise.all(swaps), [true, false]);
    assert.deepEqual([await tree.get('list'), view.get('list'), board.state.items], Array(3).fill(range(500)));
    assert.deepEqual([store.isLeader, view.stale], [true, false]);
  });

  it("keeps a survivor's keys, links and computed keys through a failover, and drops the dead leader's", async () => {
    const leader = await place.fork({ name: 'old' });
    await leader.run(({ store }) => Promise.all([store.tree.set('this/public', 0), store.tree.link('workers')]));
    const [ann, bob] = [await place.open({ name: 'ann' }), await place.open({ name: 'bob' })];
    await Promise.all([bob.tree.set('this/public', 1), bob.tree.link('workers'), bob.tree.compute('answer', () => 42)]);
    const changed = [];
    const view = await ann.tree.listen('', ({ key }) => changed.push(key));
    await leader.kill();
    await until(() => view.get('workers').length === 1);
    assert.deepEqual(view.entries(), [
      ['peer/bob/public', 1],
      ['workers', ['bob']],
    ]);
    assert.deepEqual(changed.sort(byText), ['peer/old/public', 'workers']);
    assert.equal(await ann.tree.get('answer'), 42);
  });

  it('removes the keys of a follower that is killed', async () => {
    const { tree } = await place.open();
    const follower = await place.fork();
    await follower.run(({ store }) => store.tree.set('this/public', 1));
    const view = await tree.listen('peer');
    assert.equal(view.entries().length, 1);
    await follower.kill();
    await until(() => view.entries().length === 0);
  });

  it('holds a request for a peer that is still reconnecting', async () => {
    const leader = await place.fork();
    const owner = await place.fork({ name: 'owner' });
    await owner.run(({ store }) => store.tree.compute('answer', () => 42));
    const store = await place.open();
    owner.pause();
    await leader.kill();
    await until(() => store.isLeader && !store.stale);
    const asking = store.tree.get('answer');
    await store.tree.set('later', 1);
    assert.ok((await store.peers()).some(({ name }) => name === 'owner'));
    owner.resume();
    assert.equal(await asking, 42);
  });

  it('removes a peer that stays away past the grace period, which then restores what it owned', async () => {
    const leader = await place.fork();
    const slow = await place.fork({ name: 'slow' });
    await slow.run(({ store: { tree } }) =>
      Promise.all([tree.set('this/public', 1), tree.set('this/secret', 2), tree.link('workers')]),
    );
    const { tree } = await place.open({ grace: 100 });
    const view = await tree.listen('');
    const before = view.entries();
    slow.pause();
    await leader.kill();
    await until(() => view.get('peer/slow/public') === undefined);
    assert.deepEqual(view.entries(), [['workers', []]]);
    slow.resume();
    assert.equal(await slow.run(({ store }) => store.tree.get('this/secret')), 2);
    await until(() => view.entries().length === 2);
    assert.deepEqual(view.entries(), before);
  });

  it('brings up to date a reader that fell too far behind', async () => {
    const store = await place.open();
    await store.documents('boards').create('a', { count: 0 });
    const reader = await place.fork();
    await reader.run(async scope => {
      scope.heard = 0;
      scope.view = await scope.store.tree.listen('', () => scope.heard++);
      scope.board = await scope.store.documents('boards').open('a');
    });
    await store.tree.set('gone', 1);
    reader.pause();
    for (const n of range(40)) await store.tree.set('big', `${n}`.padEnd(2 ** 20));
    await store.tree.batch([
      ['remove', 'gone'],
      ['remove', 'big'],
      ['set', 'last', 1],
    ]);
    await store.documents('boards').update('a', { count: ['+', 1] });
    reader.resume();
    await until(() => reader.run(({ view, board }) => view.get('last') && board.state.count === 1));
    assert.deepEqual(await reader.run(({ view }) => view.entries()), [['last', 1]]);
    assert.ok((await reader.run(({ heard }) => heard)) < 40, 'it was sent every change');
  });

  it('has everything after all its processes are killed, from a snapshot and the log after it', async () => {
    const only = await place.fork();
    await only.run(async ({ store }) => {
      const [{ tree }, boards] = [store, store.documents('boards')];
      await boards.create('a', { count: 0 });
      await boards.update('a', { count: ['+', 1] }, { origin: { writer: 'page', seq: 1 } });
      await tree.batch([['set', 'list', [...Array(2500).keys()]]], { origin: { writer: 'page', seq: 1 } });
      await Promise.all([tree.set('this/public', 1), tree.link('workers'), tree.compute('answer', () => 42)]);
      for (let n = 0; n < 6; n++) await tree.set('big', `${n}`.padEnd(2 ** 20));
      await tree.batch([
        ['remove', 'big'],
        ['splice', 'list', -1, 0, 2500],
      ]);
      await boards.update('a', { count: ['+', 1] });
    });
    await only.kill();
    const store = await place.open();
    await until(async () => (await store.peers()).length === 1);
    const origin = { writer: 'page', seq: 1 };
    await store.tree.batch([['set', 'list', []]], { origin });
    assert.deepEqual(await store.tree.entries(), [
      ['list', range(2501)],
      ['workers', []],
    ]);
    assert.equal(await store.tree.get('answer'), undefined);
    assert.deepEqual(await store.documents('boards').update('a', { count: ['+', 1] }, { origin }), { count: 2 });
  });

  it('rejects within the timeout while the leader is paused, and carries on afterwards', async () => {
    const leader = await place.fork();
    const { tree } = await place.open({ timeout: 500 });
    leader.pause();
    await assert.rejects(tree.splice('list', -1, 0, 1), { code: 'UNCONFIRMED' });
    leader.resume();
    await tree.splice('list', -1, 0, 2);
    assert.match((await tree.get('list')).join(), /^(1,)?2$/);
  });

  it('lets a process exit once it has closed, as leader or as follower', async () => {
    const children = [await place.fork(), await place.fork()];
    for (const child of children.toReversed()) {
      await child.run(({ store }) => store.tree.listen('').then(() => store.close()));
      assert.equal(await child.finish(), 0);
    }
  });
};
