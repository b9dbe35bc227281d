const assert = require('node:assert/strict');
const { isDeepStrictEqual: same } = require('node:util');
const fc = require('fast-check');

const ROOTS = ['', 'a', 'a/b', '__proto__'];
const key = fc.constantFrom('a', 'a/b', 'a/b/c', 'a-b', 'ab', '__proto__', '__proto__/a');
const item = fc.constantFrom(0, 1, '', false, null, [], [1], { p: 1 }, { p: { q: [] }, r: 2 });
const operation = fc.oneof(
  fc.tuple(fc.constantFrom('set', 'removeFirst', 'removeAll', 'check'), key, item),
  fc.tuple(fc.constant('put'), key, fc.constantFrom('p', 'r', '__proto__'), item),
  fc
    .tuple(key, fc.integer({ min: -4, max: 4 }), fc.nat(2), fc.array(item, { maxLength: 3 }))
    .map(([at, index, count, items]) => ['splice', at, index, count, ...items]),
  fc.tuple(fc.constantFrom('remove', 'removeTree', 'check'), key),
);
const step = fc.record({
  peer: fc.nat(1),
  operations: fc.array(operation, { minLength: 1, maxLength: 3 }),
  look: fc.boolean(),
});

const under = (root, at) => root === '' || `${at}/`.startsWith(`${root}/`);
const entriesOf = (model, root) => [...model].filter(([at]) => under(root, at)).sort(([x], [y]) => (x < y ? -1 : 1));

/** The tree as its manual describes it. Returns the code of a refusal. */
function perform(model, [verb, at, ...args]) {
  const value = model.get(at);
  if (verb === 'set') model.set(at, args[0]);
  else if (verb === 'remove') model.delete(at);
  else if (verb === 'removeTree') for (const [below] of entriesOf(model, at)) model.delete(below);
  else if (verb === 'check') return same(value, args[0]) ? undefined : 'CHECK_FAILED';
  else if (verb === 'put') {
    if (value !== undefined && (value === null || typeof value !== 'object' || Array.isArray(value)))
      return 'NOT_AN_OBJECT';
    const properties = new Map(Object.entries(value ?? {}));
    if (args[1] !== null) properties.set(args[0], args[1]);
    else if (!properties.delete(args[0])) return undefined;
    if (properties.size > 0) model.set(at, Object.fromEntries(properties));
    else model.delete(at);
  } else if (value !== undefined && !Array.isArray(value)) return 'NOT_A_LIST';
  else if (verb === 'splice') {
    const [index, ...rest] = args;
    const list = value ?? [];
    model.set(at, list.toSpliced(index < 0 ? Math.max(0, list.length + 1 + index) : index, ...rest));
  } else if (value) {
    const first = value.findIndex(found => same(found, args[0]));
    model.set(
      at,
      value.filter((found, index) => (verb === 'removeAll' ? !same(found, args[0]) : index !== first)),
    );
  }
  return undefined;
}

module.exports = place => {
  it('agrees with a simple model, in the leader and in every view', async () => {
    const trees = [(await place.open()).tree, (await place.open()).tree];
    const property = fc.asyncProperty(fc.array(step, { minLength: 10, maxLength: 30 }), async steps => {
      await trees[0].batch(['a', 'a-b', 'ab', '__proto__'].map(at => ['removeTree', at]));
      const views = await Promise.all(trees.map(tree => Promise.all(ROOTS.map(root => tree.listen(root)))));
      let model = new Map();
      try {
        for (const { peer, operations, look } of steps) {
          const draft = new Map(model);
          const refusal = operations.reduce((code, next) => code ?? perform(draft, next), undefined);
          if (!refusal) model = draft;
          const [verb, ...args] = operations[0];
          const tree = trees[peer];
          const call = operations.length > 1 || verb === 'check' ? tree.batch(operations) : tree[verb](...args);
          assert.equal(await call.catch(error => error.code), refusal);
          // Looking freezes a view's values, so its changes are made both on copies and in place.
          if (!look) continue;
          for (const [index, root] of ROOTS.entries()) {
            assert.deepEqual(await tree.entries(root), entriesOf(model, root));
            assert.deepEqual(views[peer][index].entries(), entriesOf(model, root));
          }
        }
      } finally {
        for (const view of views.flat()) view.close();
      }
    });
    await fc.assert(property, { seed: Number(process.env.SEED ?? 6), numRuns: Number(process.env.RUNS ?? 60) });
  });
};
