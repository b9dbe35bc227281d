const assert = require('node:assert/strict');
const { idsOf, mpmPlace, range, useMesh, where } = require('./support');

const metadata = {
  n: 5,
  limit: 8,
  zero: 0,
  text: 'pear',
  digits: '5',
  longId: '1234567890123456789',
  yes: true,
  nothing: null,
  version: '1.10.0',
  beta: '2.0.0-beta.11',
  day: '2024-03-09',
  tags: ['a', 2, { k: 1 }, ['x']],
  disk: { free: 50, ipv4: 'up', 0: 'zeroth', mounts: [{ at: '/' }] },
  'a/b': { '~': 1 },
  '': 'empty',
};

// For each operator and path: values for which it holds, then values for which it does not.
// prettier-ignore
const TABLE = [
  ['$eq', '/n', [5], [6, '5', [5], null, true]],
  ['$eq', '/zero', [0, -0], [false, '', null]],
  ['$eq', '/nothing', [null], [0, false, {}]],
  ['$eq', '/tags', [['a', 2, { k: 1 }, ['x']]], ['a', ['a', 2], [2, 'a', { k: 1 }, ['x']]]],
  ['$eq', '/disk/mounts/0', [{ at: '/' }], [{}, { at: '/', more: 1 }]],
  ['$eq', '/tags/2/k', [1], [2]],
  ['$eq', '/disk/ipv4', ['up'], []],
  ['$eq', '/disk/0', ['zeroth'], []],
  ['$eq', '/a~1b/~0', [1], []],
  ['$eq', '/', ['empty'], []],
  ['$ne', '/n', [6, '5', null], [5]],
  ['$ne', '/nothing', [0], [null]],
  ['$ne', '/tags/3', [['y'], 'x'], [['x']]],
  ['$gt', '/n', [4, 4.99, -10], [5, 6, '4', '']],
  ['$gt', '/longId', ['1234567890123456788', '99'], ['01234567890123456789', '1234567890123456790']],
  ['$gte', '/n', [4, 5], [5.01, '5']],
  ['$lt', '/n', [6, 10], [5, 4, '6']],
  ['$lte', '/n', [5, 6], [4, '5']],
  ['$gt', '/text', ['apple', 'pea', 'Z'], ['pear', 'plum', 1, '1.0.0']],
  ['$lte', '/text', ['pear', 'plum'], ['apple', 1]],
  ['$lt', '/digits', ['10'], [10, '4']],
  ['$gt', '/day', ['2024-02-28', '2024'], ['2024-03-10']],
  ['$gte', '/yes', [], [0, 1, 'true']],
  ['$lte', '/nothing', [], [0, '']],
  ['$gte', '/tags', [], [0, '']],
  ['$lte', '/disk', [], [0, 'z']],
  ['$gt', '/version', ['1.9.0', '1.9', '1', 'v1.2.30', '1.10.0-rc.1'], ['1.10.0', '1.10', '1.10.0+7', '2', 1, '0 or so']],
  ['$gte', '/version', ['1.10.0+build', 'V1.10.0'], ['1.10.1']],
  ['$lt', '/version', ['1.11.0', '10.0.0', '1.10.1-0'], ['1.2.0', 'latest']],
  ['$gt', '/beta', ['2.0.0-beta.2', '2.0.0-beta', '2.0.0-alpha.99', '2.0.0-9'], ['2.0.0', '2.0.0-beta.x', '2.0.0-beta.11.0']],
  ['$in', '/n', [[5], ['x', 5]], [[], ['5'], [[5]]]],
  ['$in', '/nothing', [[null]], [[0]]],
  ['$in', '/tags/3', [[['x']]], [['x']]],
  ['$nin', '/n', [[], ['5', 6]], [[4, 5]]],
  ['$contains', '/tags', ['a', 2, { k: 1 }, ['x']], ['2', 'x', ['a'], null]],
  ['$contains', '/disk', ['free', '0'], [50, 0, 'constructor']],
  ['$contains', '/text', [], ['pea', 'pear']],
  ['$contains', '/n', [], [5]],
  ['$ncontains', '/tags', ['b', '2', { k: 2 }], ['a', { k: 1 }]],
  ['$ncontains', '/disk', ['size', 'toString'], ['free']],
  ['$ncontains', '/text', [], ['z']],
  ['$ncontains', '/nothing', [], [1]],
];
const OPERATORS = [...new Set(TABLE.map(([op]) => op))].map(String);
// prettier-ignore
const MISSING = [
  '/none', '/n/x', '/nothing/x', '/tags/4', '/tags/-1', '/tags/01', '/tags/length', '/text/0', '/constructor', '/__proto__',
];

describe('a query', () => {
  const mesh = useMesh(mpmPlace);
  let holds;
  let peer;
  beforeEach(async () => {
    peer = await mesh.join('subject', { metadata });
    holds = async (...ops) => (await peer.findClients({ ops })).length === 1;
  });
  const test = (...args) => where(...args).ops[0];

  for (const op of OPERATORS) {
    it(`applies ${op}, which never holds for a missing path`, async () => {
      for (const [, path, yes, no] of TABLE.filter(row => row[0] === op)) {
        for (const value of [yes, no].flat()) {
          assert.equal(await holds(test(path, op, value)), yes.includes(value), JSON.stringify([path, op, value]));
        }
      }
      const values = op.endsWith('in') ? [[], [null]] : /[gl]te?$/.test(op) ? [-1, 99, 'p'] : [null, 4, 'p', {}];
      for (const path of MISSING) {
        for (const value of values) assert.equal(await holds(test(path, op, value)), false, path);
        assert.equal(await holds({ path: '/tags', op, to: { path } }), false);
      }
    });
  }

  it('applies $and, $or and $nor, in which a missing path is plainly false', async () => {
    const [T, F, M] = [test('/n', '$eq', 5), test('/n', '$eq', 6), test('/none', '$ne', 1)];
    // prettier-ignore
    const table = [
      [[], true, false, true], [[T], true, true, false], [[F], false, false, true], [[M], false, false, true],
      [[T, T], true, true, false], [[M, T], false, true, false], [[F, M], false, false, true],
      [[{ op: '$nor', with: [{ op: '$or', with: [F, M] }] }, T], true, true, false],
    ];
    for (const [list, and, or, nor] of table) {
      const results = await Promise.all(['$and', '$or', '$nor'].map(op => holds({ op, with: list })));
      assert.deepEqual([...results, await holds(...list)], [and, or, nor, and], JSON.stringify(list));
    }
  });

  it("compares two of a peer's own values", async () => {
    assert.ok(await holds({ path: '/n', op: '$lt', to: { path: '/limit', default: 0 } }));
    assert.ok(await holds({ path: '/n', op: '$lt', to: { path: '/none', default: 6 } }));
    assert.ok(await holds({ path: '/tags/0', op: '$in', to: { path: '/tags' } }));
    assert.ok(!(await holds({ path: '/n', op: '$eq', to: { path: '/nothing', default: 5 } })));
    assert.ok(!(await holds({ path: '/n', op: '$nin', to: { path: '/limit' } })));
  });

  it('orders versions as the examples of SemVer 2.0 do', async () => {
    const labels = ['-alpha', '-alpha.1', '-alpha.beta', '-beta', '-beta.2', '-beta.11', '-rc.1', ''];
    const versions = [...labels.map(label => `1.0.0${label}`), '2.0.0', '2.1.0', '2.1.1'];
    for (const [i, version] of versions.entries()) {
      await peer.updateMetadata({ version });
      for (const [j, other] of versions.entries()) assert.equal(await holds(test('/version', '$lt', other)), i < j);
    }
  });

  it('selects the lowest, the highest or the nearest to the mean, among peers that have such a value', async () => {
    const others = { a: [1, '1.9.0'], b: [30, '1.11.0'], c: [8, 'next'], d: ['idle', null], e: ['99', '1.2.0'] };
    for (const [id, [n, version]] of Object.entries(others)) await mesh.join(id, { metadata: { n, version } });
    const select = async (selector, more) => idsOf(await peer.findClients({ selector, ...more })).join();
    assert.equal(await select({ $min: 'n' }), 'a');
    assert.equal(await select({ $max: '/n' }), 'b');
    assert.equal(await select({ $avg: 'n' }), 'c');
    assert.equal(await select({ $min: 'n' }, where('/n', '$gt', 1)), 'subject');
    assert.equal(await select({ $max: 'version' }), 'b');
    assert.equal(await select({ $min: 'version' }), 'e');
    assert.equal(await select({ $max: '/disk/free' }), 'subject');
    for (const kind of ['$min', '$max', '$avg']) assert.equal(await select({ [kind]: 'none' }), '');
    assert.equal(await select({ $avg: 'version' }), '');
    assert.equal(await select({ $min: 'none' }, { optional: true }), 'subject,a,b,c,d,e');
    await mesh.join('tie', { metadata: { n: 1 } });
    assert.deepEqual(new Set(await Promise.all(range(40).map(() => select({ $min: 'n' })))), new Set(['a', 'tie']));
  });

  it('spreads keys evenly, and moves only the 1/n that a leaving peer had', async () => {
    const workers = await Promise.all(range(10).map(n => mesh.join(`w${n}`, { application: 'pool' })));
    const owners = async () =>
      idsOf(
        (await Promise.all(range(10_000).map(n => peer.findClients({ application: 'pool', key: `user-${n}` })))).flat(),
      );
    const share = (list, id) => list.filter(owner => owner === id).length / list.length;
    const before = await owners();
    for (const { clientId } of workers) assert.ok(Math.abs(share(before, clientId) - 1 / 10) < 0.012);
    await workers[3].close();
    const after = await owners();
    const moved = after.filter((owner, n) => owner !== before[n]);
    assert.equal(moved.length / before.length, share(before, 'w3'));
    for (const id of new Set(after)) assert.ok(Math.abs(share(moved, id) - 1 / 9) < 0.04);
    await mesh.join('w3', { application: 'pool' });
    assert.deepEqual(await owners(), before);
  });

  it('is read afresh at each call, however little it has changed', async () => {
    const query = where('/n', '$in', [5]);
    const { to } = query.ops[0];
    assert.equal((await peer.findClients(query)).length, 1);
    for (const [value, count] of [
      [[4], 0],
      [[4, 5], 1],
      [[4], 0],
      [[[4], 5], 1],
      [[[4, 5]], 0],
      [[{}], 0],
    ]) {
      to.value = value;
      assert.equal((await peer.findClients(query)).length, count);
    }
    to.value = [new Date()];
    await assert.rejects(peer.findClients(query), { code: 'BAD_QUERY' });
  });

  it('is refused if malformed, too deep or too large, naming the place', async () => {
    const good = test('/n', '$eq', 1);
    const nest = (depth, width = 1) => (depth ? { op: '$or', with: Array(width).fill(nest(depth - 1, width)) } : good);
    const circle = { op: '$and', with: [] };
    circle.with.push(circle);
    const tooDeep = `query.ops[0]${'.with[0]'.repeat(31)}.with is nested more than 32`;
    for (const [query, start] of [
      [null, 'query must be a plain object'],
      [new Map(), 'query must be a plain object'],
      [{ app: 'x' }, 'query.app is unknown'],
      [{ application: 1 }, 'query.application must be a string'],
      [{ key: 7 }, 'query.key must be a string'],
      [{ key: 'k'.repeat(1025) }, 'query.key is over'],
      [{ optional: 'yes' }, 'query.optional must be true or false'],
      [{ ops: good }, 'query.ops must be a list'],
      [{ ops: [good, null] }, 'query.ops[1] must be a plain object'],
      [{ ops: [{ op: '$or', with: [good, { ...good, op: '$like' }] }] }, 'query.ops[0].with[1].op must be one of $eq'],
      [{ ops: [{ op: '$or' }] }, 'query.ops[0].with must be a list'],
      [{ ops: [{ ...good, with: [] }] }, 'query.ops[0].with is unknown'],
      [{ ops: [{ ...good, to: 1 }] }, 'query.ops[0].to must be { value }'],
      [{ ops: [{ ...good, to: { path: '/n', value: 1 } }] }, 'query.ops[0].to.value is unknown'],
      [{ ops: [{ ...good, to: { path: 'n' } }] }, 'query.ops[0].to.path must be a string that starts with /'],
      [where('n', '$eq', 1), 'query.ops[0].path must be a string that starts with /'],
      [where('/a~b', '$eq', 1), 'query.ops[0].path must write ~'],
      [where('/n', '$eq', undefined), 'query.ops[0].to.value must be plain JSON'],
      [where('/n', '$eq', NaN), 'query.ops[0].to.value must be plain JSON'],
      [where('/n', '$in', 5), 'query.ops[0].to.value must be a list'],
      [where('/n', '$gt', [5]), 'query.ops[0].to.value must be a number or a string'],
      [where('/n', '$eq', 'x'.repeat(70_000)), 'query is over 65536 characters'],
      [{ selector: { $min: 'a', $max: 'b' } }, 'query.selector must have exactly one'],
      [{ selector: { $sum: 'a' } }, 'query.selector.$sum is unknown'],
      [{ selector: { $min: 1 } }, 'query.selector.$min must be a key or a path'],
      [{ ops: [nest(32)] }, tooDeep],
      [{ ops: [circle] }, tooDeep],
      [{ ops: Array(1001).fill(good) }, 'query.ops[1000] is over the limit'],
      [{ ops: [nest(30, 4)] }, 'query.ops[0].with[0]'],
    ]) {
      const error = await peer.send({ query }).catch(thrown => thrown);
      assert.deepEqual([error.code, error.message?.slice(0, start.length)], ['BAD_QUERY', start]);
    }
    assert.equal(await holds(nest(31)), false);
  });
});

describe('$avg', () => {
  const mesh = useMesh(mpmPlace);

  it('finds the mean of values whose sum overflows', async () => {
    const peers = [];
    for (const n of [1e308, 1.5e308, 1.7e308]) peers.push(await mesh.join(String(n), { metadata: { n } }));
    const picks = await Promise.all(range(20).map(() => peers[0].findClients({ selector: { $avg: 'n' } })));
    assert.deepEqual(new Set(idsOf(picks.flat())), new Set(['1.5e+308']));
  });
});
