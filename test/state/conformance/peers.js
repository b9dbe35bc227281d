const assert = require('node:assert/strict');
const { once } = require('node:events');
const { until } = require('../../support/until');
const { byText } = require('../support');

module.exports = place => {
  let ann;
  let bob;
  beforeEach(async () => {
    ann = await place.open({ name: 'ann' });
    bob = await place.open({ name: 'bob' });
  });

  it("keeps a peer's keys private, except for this/public", async () => {
    const view = await ann.tree.listen('peer');
    await bob.tree.batch([
      ['set', 'this/secret', 1],
      ['set', 'this/publicity', 2],
      ['set', 'this/public/load', 3],
    ]);
    assert.equal(await bob.tree.get('peer/bob/secret'), 1);
    assert.equal((await bob.tree.listen('this')).get('this/secret'), 1);
    const visible = [['peer/bob/public/load', 3]];
    for (const tree of [ann.tree, bob.tree.asGuest()]) {
      for (const root of ['', 'peer', 'peer/bob']) assert.deepEqual(await tree.entries(root), visible);
      const key = 'peer/bob/secret';
      const calls = [tree.get(key), tree.set(key, 0), tree.set(key, 0, { transient: true }), tree.listen(key)];
      calls.push(tree.batch([['check', key, 1]]), tree.removeTree('peer/bob'), tree.removeTree('peer'));
      await Promise.all(calls.map(call => assert.rejects(call, { code: 'PRIVATE_KEY' })));
    }
    assert.deepEqual(view.entries(), visible);
    await assert.rejects(bob.tree.asGuest().get('this/secret'), { code: 'PRIVATE_KEY' });
  });

  it('tells others that the public keys have gone when a peer removes all its own', async () => {
    const views = await Promise.all(['', 'peer', 'peer/bob', 'peer/bob/public'].map(root => ann.tree.listen(root)));
    views.push(await bob.tree.listen('this'));
    await bob.tree.set('this/public/load', 1);
    await bob.tree.set('this/secret', 1);
    await bob.tree.removeTree('this');
    assert.deepEqual(await ann.tree.entries(), []);
    for (const view of views) assert.deepEqual(view.entries(), []);
  });

  it('lets others write to the public keys of a live peer only', async () => {
    await ann.tree.splice('peer/bob/public/inbox', -1, 0, 'hello');
    assert.deepEqual(await bob.tree.get('this/public/inbox'), ['hello']);
    await assert.rejects(ann.tree.set('peer/cy/public', 1), { code: 'NO_SUCH_PEER' });
  });

  it('removes the keys and links of a peer that leaves, and tells listeners', async () => {
    await bob.tree.set('this/public/load', 1);
    await bob.tree.set('this/secret', 1);
    for (const store of [ann, bob, bob]) await store.tree.link('workers');
    assert.deepEqual(await ann.tree.get('workers'), ['ann', 'bob']);
    const heard = [];
    await ann.watchPeers((event, { name }) => heard.push(`${event} ${name}`));
    for (const root of ['peer/bob/public/load', ''])
      await ann.tree.listen(root, ({ type, key }) => heard.push(`${type} ${key}`));
    await bob.close();
    assert.deepEqual(await ann.peers(), [{ name: 'ann', pid: process.pid }]);
    assert.deepEqual(heard.sort(byText), [
      'join ann',
      'join bob',
      'leave bob',
      'removeAll workers',
      'removeTree peer/bob/public',
      'removeTree peer/bob/public/load',
    ]);
    await ann.tree.unlink('workers');
    assert.deepEqual(await (await place.open({ name: 'bob' })).tree.entries(), [['workers', []]]);
  });

  it('refuses a name that is in use', async () => {
    await assert.rejects(place.open({ name: 'bob' }), { code: 'NAME_TAKEN' });
    assert.equal((await bob.peers()).length, 2);
  });

  it('has a computed key answered by its owner, each time, until it leaves', async () => {
    let calls = 0;
    await bob.tree.compute('calls', async () => ({ calls: ++calls }));
    await bob.tree.compute('broken', () => assert.fail('no data'));
    assert.deepEqual([await ann.tree.get('calls'), await bob.tree.get('calls')], [{ calls: 1 }, { calls: 2 }]);
    await assert.rejects(ann.tree.get('broken'), { message: 'no data' });
    await ann.tree.set('stored', 1);
    for (const call of [
      () => ann.tree.set('calls', 1),
      () => ann.tree.compute('calls', () => 1),
      () => bob.tree.compute('stored', () => 1),
    ]) {
      await assert.rejects(call, { code: 'KEY_TAKEN' });
    }
    await bob.tree.compute('broken', undefined);
    assert.equal(await ann.tree.get('broken'), undefined);
    await bob.tree.compute('calls', () => new Promise(() => calls++));
    const asking = assert.rejects(ann.tree.get('calls'), { code: 'NO_SUCH_PEER' });
    await until(() => calls === 3);
    await bob.close();
    await asking;
    assert.equal(await ann.tree.get('calls'), undefined);
  });

  it('confirms the writes made before close, refuses later ones, and lets the other peer carry on', async () => {
    const writes = Array.from({ length: 1000 }, (_, n) => (n % 2 ? ann : bob).tree.set(`k/${n}`, n));
    await Promise.all([once(ann, 'close'), ann.close(), ann.close()]);
    await Promise.all(writes);
    await assert.rejects(ann.tree.set('late', 1), { code: 'CLOSED' });
    await assert.rejects(ann.tree.get('late'), { code: 'CLOSED' });
    assert.equal((await bob.tree.entries()).length, 1000);
  });
};
