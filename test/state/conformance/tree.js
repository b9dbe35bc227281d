const assert = require('node:assert/strict');
const { until } = require('../../support/until');

module.exports = place => {
  let a;
  let b;
  beforeEach(async () => {
    a = (await place.open()).tree;
    b = (await place.open()).tree;
  });

  it('gives back falsy values, and orders a subtree by whole segments', async () => {
    const entries = Object.entries({ a: 0, 'a-z': 1, 'a/b': false, 'a/b/c': null, 'a/d': '', ax: 2 });
    await Promise.all(entries.toReversed().map(([key, value]) => a.set(key, value)));
    assert.deepEqual(await b.entries(), entries);
    assert.deepEqual(await b.entries('a'), [entries[0], ...entries.slice(2, 5)]);
    assert.equal(await b.get('a/b/c'), null);
    assert.equal(await b.get('a/none'), undefined);
  });

  it('lets a read see the unawaited writes before it', async () => {
    for (const tree of [a, b]) {
      const [, , list] = await Promise.all([tree.set('l', [1]), tree.splice('l', -1, 0, 2), tree.get('l')]);
      assert.deepEqual(list, [1, 2]);
    }
  });

  it('shares no object with its callers', async () => {
    const value = { list: [1] };
    const writing = a.set('k', value);
    value.list.push(2);
    await writing;
    (await a.get('k')).list.push(3);
    const view = await a.listen('k');
    const seen = view.get('k');
    assert.throws(() => seen.list.push(4), TypeError);
    await a.put('k', 'more', 1);
    assert.deepEqual([seen, view.get('k')], [{ list: [1] }, { list: [1], more: 1 }]);
  });

  it('takes __proto__ and its like as ordinary keys and properties', async () => {
    const view = await b.listen('');
    const value = JSON.parse('{"__proto__":{"polluted":1}}');
    await b.put('__proto__', '__proto__', { polluted: 1 });
    await b.set('constructor/prototype', value);
    await b.set('\ud800 \n"', '\udc00\0');
    const expected = [
      ['__proto__', value],
      ['constructor/prototype', value],
      ['\ud800 \n"', '\udc00\0'],
    ];
    assert.deepEqual([await a.entries(), view.entries()], [expected, expected]);
    assert.equal(await a.get('toString'), undefined);
    assert.equal({}.polluted, undefined);
  });

  it('refuses bad keys and values, naming the cause, and fails only that call', async () => {
    const circular = {};
    circular.self = circular;
    await a.set('n', 1);
    const refusals = [
      [b.set('a//b', 1), 'BAD_KEY', /empty segment/],
      [b.set('', 1), 'BAD_KEY', /empty segment/],
      [b.get(7), 'BAD_KEY', /string/],
      [b.set('k'.repeat(1025), 1), 'BAD_KEY', /1024/],
      [b.set('k', undefined), 'BAD_VALUE', /undefined/],
      [b.set('k', { list: [0, new Date()] }), 'BAD_VALUE', /Date at list\.1/],
      [b.set('k', NaN), 'BAD_VALUE', /NaN/],
      [b.set('k', circular), 'BAD_VALUE', /circular/],
      [b.set('k', 'x'.repeat(2 ** 24)), 'TOO_LARGE', /limit/],
      [b.splice('k', 0.5, 0), 'BAD_ARGUMENT', /index/],
      [b.batch([['drop', 'k']]), 'BAD_ARGUMENT', /one of set/],
      [b.put('n', 'p', 1), 'NOT_AN_OBJECT', /"n"/],
      [b.splice('n', 0, 0, 1), 'NOT_A_LIST', /"n"/],
    ];
    await Promise.all([
      b.set('fine', 1),
      ...refusals.map(([call, code, message]) => assert.rejects(call, { code, message })),
    ]);
    assert.deepEqual(await a.entries(), [
      ['fine', 1],
      ['n', 1],
    ]);
  });

  it('shows a listener a batch only whole, and a failed one not at all', async () => {
    await a.batch([
      ['set', 'x/from', 10],
      ['set', 'x/to', 0],
    ]);
    const totals = [];
    const view = await b.listen('x', () => totals.push(view.get('x/from') + view.get('x/to')));
    await assert.rejects(
      b.batch([
        ['set', 'x/from', 0],
        ['put', 'x/to', 'p', 1],
      ]),
      { code: 'NOT_AN_OBJECT' },
    );
    await b.batch([
      ['set', 'x/from', 3],
      ['set', 'x/to', 7],
    ]);
    assert.deepEqual(totals, [10, 10]);
  });

  it('loses no increment made by compare-and-set', async () => {
    const increment = async tree => {
      for (let tries = 0; tries < 1000; tries++) {
        const count = await tree.get('count');
        if (await tree.compareAndSet('count', count, (count ?? 0) + 1)) return;
      }
    };
    await Promise.all(Array.from({ length: 20 }, (_, n) => increment(n % 2 ? a : b)));
    assert.equal(await a.get('count'), 20);
    assert.equal(await a.compareAndSet('count', undefined, 1), false);
    assert.equal(await a.compareAndSet('count', 20, undefined), true);
    assert.deepEqual(await b.entries(), []);
  });

  it('joins a snapshot to the changes after it with no gap', async () => {
    const opening = [];
    for (let n = 0; n < 30; n++) {
      const writing = a.splice('list', -1, 0, n);
      opening.push(b.listen('list'));
      await writing;
    }
    const views = await Promise.all(opening);
    await b.splice('list', -1, 0, 30);
    for (const view of views) assert.deepEqual(view.get('list'), [...Array(31).keys()]);
  });

  it('tells a listener of real changes in its subtree, and of the removal of an ancestor', async () => {
    const changes = [];
    const view = await b.listen('cfg/db', change => changes.push(change));
    await a.set('cfg/db/port', 1);
    await a.set('cfg/db/port', 1);
    await a.set('cfg/dbx', 1);
    await b.removeTree('cfg');
    view.close();
    await b.set('cfg/db', 2);
    assert.deepEqual(changes, [
      { type: 'set', key: 'cfg/db/port', value: 1 },
      { type: 'removeTree', key: 'cfg/db' },
    ]);
    assert.throws(() => view.get('port'), { code: 'BAD_KEY' });
  });

  it('relays transient values in order with stored ones, repeats too, and keeps none', async () => {
    const values = [];
    const view = await b.listen('t', change => values.push([change.value, change.transient]));
    await Promise.all([a.set('t', 0), a.set('t', 1, { transient: true }), a.set('t', 1, { transient: true })]);
    await until(() => values.length === 3);
    assert.deepEqual(values, [
      [0, undefined],
      [1, true],
      [1, true],
    ]);
    assert.deepEqual([view.get('t'), await b.get('t')], [0, 0]);
  });

  it("applies a remote writer's batch once, and repeats its outcome", async () => {
    const send = (tree, seq, ...operations) => tree.asGuest().batch(operations, { origin: { writer: 'page', seq } });
    const append = ['splice', 'list', -1, 0, 'x'];
    await Promise.all([send(a, 1, append), send(b, 1, append)]);
    await assert.rejects(send(a, 2, ['check', 'flag', 1], append), { code: 'CHECK_FAILED' });
    await send(a, 4, ['set', 'flag', 1]);
    await send(b, 1, append);
    await assert.rejects(send(b, 2, ['check', 'flag', 1], append), { code: 'CHECK_FAILED' });
    await assert.rejects(send(b, 3, append), { code: 'NOT_APPLIED' });
    assert.deepEqual(await a.get('list'), ['x']);
  });

  it('carries long lists and a snapshot of several parts', async () => {
    const items = Array.from({ length: 200_000 }, (_, n) => `😀${n}`);
    await a.set('list', ['first', 'last']);
    await a.batch([['splice', 'list', 1, 0, ...items]]);
    assert.deepEqual((await b.listen('list')).get('list'), ['first', ...items, 'last']);
  });
};
