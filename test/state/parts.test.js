const assert = require('node:assert/strict');
const path = require('node:path');
const esbuild = require('esbuild');
const fc = require('fast-check');
const { OptimisticDocument } = require('../../dist/state/documents/optimistic');
const { applyPatch, diff } = require('../../dist/state/documents/patch');
const { deepFreeze } = require('../../dist/state/json');
const { TreeMachine } = require('../../dist/state/tree/machine');
const { Writers } = require('../../dist/state/writers');
const { reducer } = require('./support');

const copy = value => JSON.parse(JSON.stringify(value));

describe('patches of documents', () => {
  const { value } = fc.letrec(tie => ({
    value: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom(0, 1, 2, null, 'a'),
      fc.array(tie('value'), { maxLength: 14 }),
      fc.array(fc.nat(3), { maxLength: 30 }),
      fc.dictionary(fc.constantFrom('a', 'b', '0', '__proto__', 'constructor'), tie('value')),
    ),
  }));

  it('turn any value into any other, in place or as a copy', () => {
    const property = fc.property(value.map(copy), value.map(copy), (before, after) => {
      const patch = diff(deepFreeze(before), after);
      if (!patch) return assert.deepEqual(before, after);
      assert.deepEqual(
        [applyPatch(copy(before), copy(patch), false), applyPatch(before, copy(patch), true)],
        [after, after],
      );
    });
    fc.assert(property, { seed: 6, numRuns: 3000 });
  });

  it('stay small for the usual edits of a long list', () => {
    const list = deepFreeze(Array.from({ length: 10_000 }, (_, id) => ({ id })));
    const edits = [
      [...list.slice(1), { id: 'rolling' }],
      [list.at(-1), ...list.slice(0, -1)],
      list.filter(({ id }) => id % 4000 !== 5),
      list.with(3, { id: 'a' }).with(9000, { id: 'b' }),
      list.with(3, list[9000]).with(9000, list[3]),
    ];
    for (const edited of edits) {
      const patch = diff(list, edited);
      assert.ok(JSON.stringify(patch).length < 200);
      assert.deepEqual(applyPatch(list, patch, true), edited);
    }
  });
});

describe('the table of writers', () => {
  it('stays bounded, and refuses a repeat that it can no longer judge', () => {
    let writers = new Writers(100);
    for (let n = 1; n <= 1000; n++) writers.record(`w${n}`, 1, n);
    for (let seq = 2; seq <= 5000; seq++) writers.record('w1000', seq, 1000, `outcome ${seq}`);
    writers = new Writers(100, copy(writers.save()));
    assert.ok(JSON.stringify(writers.save()).length < 40_000);
    assert.deepEqual([writers.recall('w901', 1, 901), writers.recall('w1000', 5000, 1000)], ['', 'outcome 5000']);
    assert.deepEqual(
      [writers.recall('w900', 1, 900).code, writers.recall('w1000', 2, 1000).code],
      Array(2).fill('UNCONFIRMED'),
    );
    assert.equal(writers.recall('w900', 2, 1001), undefined);
  });

  it('forgets a writer after a day, and an outcome once it has been heard', () => {
    const writers = new Writers(100);
    writers.record('old', 1, 1);
    writers.record('new', 1, 1e8, 'outcome');
    writers.record('new', 2, 1e8, '', 1);
    assert.deepEqual(writers.save(), [1, [['new', [2, 1e8, 1, []]]]]);
  });
});

describe('the optimistic replica', () => {
  const open = state => new OptimisticDocument(reducer, state, { send() {}, changed() {} });

  it('does not show twice a pending change that a snapshot includes', async () => {
    const document = open({ n: 0 });
    const dispatches = [document.dispatch({ n: ['+', 1] }), document.dispatch({ n: ['+', 10] })];
    document.reset({ n: 101 }, 1);
    assert.deepEqual([document.state, [...document.pending].length], [{ n: 111 }, 2]);
    document.settle(1);
    document.rejectAll(new Error('closed'));
    assert.deepEqual(
      (await Promise.allSettled(dispatches)).map(({ status }) => status),
      ['fulfilled', 'rejected'],
    );
    assert.deepEqual(document.state, { n: 101 });
  });

  it('leaves out a pending change that no longer applies', () => {
    const document = open({ n: 0, items: [] });
    void document.dispatch({ items: ['push', 1] });
    void document.dispatch({ n: ['+', 1] });
    document.confirm({ n: 5 });
    assert.deepEqual(document.state, { n: 6 });
  });

  it("rebases many pending changes once for a burst of others' changes, and loses no event", async () => {
    let updates = 0;
    const heard = [];
    const document = new OptimisticDocument({ update: (n, add) => (updates++, n + add) }, 0, {
      send() {},
      changed: events => heard.push([document.state, events]),
    });
    for (let count = 0; count < 100; count++) void document.dispatch(1);
    const events = Array.from({ length: 50 }, (_, n) => ['other', n]);
    events.forEach((event, n) => document.confirm(1000 + n, [event]));
    await Promise.resolve();
    assert.deepEqual([updates, heard.slice(100)], [200, [[1149, events]]]);
  });

  it('bundles for a browser, as does the replica of the tree', async () => {
    const entryPoints = ['documents/optimistic.js', 'tree/replica.js'].map(file =>
      path.join(__dirname, '../../dist/state', file),
    );
    const { errors } = await esbuild.build({
      entryPoints,
      bundle: true,
      platform: 'browser',
      write: false,
      outdir: 'unused',
    });
    assert.deepEqual(errors, []);
  });
});

describe('the removal of a subtree', () => {
  it('reaches just the listeners below it that had something', () => {
    const machine = new TreeMachine({});
    const heard = [];
    machine.load(['a/b/c', 1]);
    for (const root of ['a/b', 'a/b/c', 'a/none', 'ab']) {
      machine.watch([root, true], {}, text => heard.push(...JSON.parse(text)));
    }
    machine.apply(['removeTree', 'a']);
    assert.deepEqual(
      heard,
      ['a/b', 'a/b/c'].map(key => ({ type: 'removeTree', key })),
    );
  });
});
