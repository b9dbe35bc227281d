const assert = require('node:assert/strict');
const { once } = require('node:events');
const { until } = require('../../support/until');
const { reducer } = require('../support');

const add = n => ({ count: ['+', n] });

/** Follows a document, and gives the feed with a list of what it was told. */
async function follow(boards, id = 'a') {
  const told = [];
  const feed = await boards.follow(id, {
    snapshot: state => told.push(state),
    change: change => told.push(change),
    deleted: () => told.push('deleted'),
  });
  return { feed, told };
}

module.exports = place => {
  let store;
  let here;
  let there;
  beforeEach(async () => {
    // The leader has no reducer, as when it is the command line.
    await place.open({ documents: {} });
    store = await place.open();
    here = store.documents('boards');
    there = (await place.open()).documents('boards');
    await here.create('a', { count: 0, owner: 'kim', items: [] });
  });

  it('creates, lists and deletes', async () => {
    await assert.rejects(there.create('a', {}), { code: 'DOCUMENT_EXISTS' });
    await assert.rejects(there.create('b', { count: -1 }), { code: 'INVALID_DOCUMENT', message: /negative/ });
    await assert.rejects(there.open('b'), { code: 'NO_SUCH_DOCUMENT' });
    await assert.rejects(there.update('b', add(1)), { code: 'NO_SUCH_DOCUMENT' });
    assert.throws(() => store.documents('toString'), { code: 'NO_SUCH_KIND' });
    await there.create('__proto__', { count: 1 });
    assert.deepEqual(await here.ids(), ['__proto__', 'a']);
    const board = await here.open('a');
    const deleted = once(board, 'deleted');
    assert.deepEqual([await there.delete('a'), await there.delete('a')], [true, false]);
    await there.create('a', { count: 5 });
    await deleted;
    await assert.rejects(board.dispatch(add(1)), { code: 'NO_SUCH_DOCUMENT' });
    assert.deepEqual((await here.open('a')).state, { count: 5 });
  });

  it('shows a change at once, and to others only once it is stored', async () => {
    const [mine, theirs] = [await here.open('a'), await here.open('a')];
    const dispatching = mine.dispatch(add(2));
    assert.deepEqual([mine.state.count, mine.confirmed.count, theirs.state.count], [2, 0, 0]);
    assert.equal((await dispatching).count, 2);
    assert.deepEqual([mine.state.count, theirs.state.count, (await there.open('a')).state.count], [2, 2, 2]);
    assert.throws(() => mine.state.items.push(1), TypeError);
  });

  it('rolls back a refused change and keeps the later ones', async () => {
    const board = await here.open('a');
    const shown = [];
    board.on('change', state => shown.push(state.count));
    const [refused, kept] = [board.dispatch(add(-5)), board.dispatch(add(1))];
    await assert.rejects(refused, { code: 'INVALID_DOCUMENT' });
    await kept;
    await assert.rejects(board.dispatch({ count: ['nonsense'] }), { code: 'SPEC_REFUSED' });
    await assert.rejects(board.dispatch({ count: ['=', new Date()] }), { code: 'BAD_VALUE' });
    assert.deepEqual([shown.slice(0, 2), shown.at(-1), (await there.get('a')).count], [[-5, -4], 1, 1]);
  });

  it("rebases on others' changes, and refuses one that no longer applies", async () => {
    const [mine, theirs] = [await here.open('a'), await there.open('a')];
    const results = await Promise.allSettled([
      theirs.dispatch({ items: ['unset'] }).then(() => mine.dispatch(add(1))),
      ...Array.from({ length: 20 }, (_, n) => (n % 2 ? mine : theirs).dispatch(add(1))),
    ]);
    assert.ok(results.every(({ status }) => status === 'fulfilled'));
    await assert.rejects(mine.dispatch({ items: ['push', 1] }), { code: 'SPEC_REFUSED' });
    await until(() => theirs.state.count === 21);
    assert.deepEqual([mine.state, theirs.state], Array(2).fill({ count: 21, owner: 'kim' }));
  });

  it('makes read-modify-write atomic', async () => {
    const board = await here.open('a');
    const next = state => ({ count: ['=', state.count + 1] });
    const repeat = async change => {
      for (let n = 0; n < 25; n++) await change();
    };
    await Promise.all([
      repeat(() => board.update(next)),
      repeat(() => there.update('a', next)),
      repeat(() => board.dispatch(add(1))),
    ]);
    assert.equal((await there.update('a', () => undefined)).count, 75);
    await assert.rejects(
      board.update(() => assert.fail('no')),
      { message: 'no' },
    );
  });

  it('gives a writer its turn while another never pauses', async () => {
    const [busy, other] = [await here.open('a'), await there.open('a')];
    let isDone = false;
    let count = 0;
    const lanes = Array.from({ length: 8 }, async () => {
      for (; !isDone && count < 20_000; count++) await busy.dispatch(add(1));
    });
    for (let n = 0; n < 10; n++) await other.dispatch({ items: ['push', n] });
    isDone = true;
    await Promise.all(lanes);
    assert.ok(count < 1000, `the other writer waited for ${count} changes`);
    assert.equal((await there.get('a')).count, count);
  });

  it('enforces read, per-field and custom permissions', async () => {
    const forbidden = async (permission, spec, events) => {
      const board = await here.open('a', { permission });
      await assert.rejects(board.dispatch(spec, { events }), { code: 'FORBIDDEN' });
      await assert.rejects(
        board.update(() => spec, { events }),
        { code: 'FORBIDDEN' },
      );
      assert.deepEqual(board.state, await there.get('a'));
      return board;
    };
    await forbidden('read', add(1));
    await forbidden({ readOnlyFields: ['owner'] }, { owner: ['unset'] });
    await forbidden({ validateWriteSpec: spec => !spec.owner }, { owner: ['=', 'lee'] });
    await forbidden({ validateEvent: ([name]) => assert.notEqual(name, 'shout') }, add(1), [['shout']]);
    await forbidden({ validateWrite: async () => true }, add(1));
    const board = await forbidden({ validateWrite: (next, previous) => next.count - previous.count < 2 }, add(2));
    assert.deepEqual(await board.dispatch(add(1)), { count: 1, owner: 'kim', items: [] });
    for (const permission of ['admin', {}, { readonlyFields: ['owner'] }]) {
      await assert.rejects(here.open('a', { permission }), { code: 'BAD_ARGUMENT' });
    }
  });

  it('judges a permission against the state that the change lands on', async () => {
    const permission = { validateWrite: (_next, previous) => previous.count < 5 };
    const feeds = [(await follow(here)).feed, (await follow(there)).feed];
    const results = await Promise.allSettled(
      Array.from({ length: 16 }, (_, n) => feeds[n % 2].submit(add(1), { permission })),
    );
    assert.equal(results.filter(({ status }) => status === 'fulfilled').length, 5);
    assert.equal((await here.get('a')).count, 5);
  });

  it('refuses a validate that alters the document, and a reducer that alters its input', async () => {
    const documents = {
      trimmed: { reducer, validate: ({ count }) => ({ count }) },
      mutating: { reducer: { update: (state, spec) => Object.assign(state, spec) } },
    };
    const other = await place.open({ documents });
    await other.documents('trimmed').create('a', { count: 0 });
    await assert.rejects(other.documents('trimmed').update('a', { extra: ['=', 1] }), { code: 'INVALID_DOCUMENT' });
    await other.documents('mutating').create('a', { count: 0 });
    await assert.rejects(other.documents('mutating').update('a', { count: 1 }), { code: 'SPEC_REFUSED' });
  });

  it('carries events with a change, once to each reader, and none to a later one', async () => {
    const heard = [[], [], []];
    const listen = (board, n) =>
      board.on('change', (state, events) => events.length > 0 && heard[n].push([state.count, events]));
    const mine = listen(await here.open('a'), 0);
    listen(await there.open('a'), 1);
    await mine.dispatch(add(1), { events: [['added', 1]] });
    await mine.dispatch({}, { events: [['typing']] });
    listen(await there.open('a'), 2);
    const expected = [
      [1, [['added', 1]]],
      [1, [['typing']]],
    ];
    assert.deepEqual(heard, [expected, expected, []]);
  });

  it('gives a follower the spec unaltered, and the tag only where it was submitted', async () => {
    const [near, far] = [await follow(here), await follow(there)];
    const [spec, tag] = [['seq', add(1), { items: ['push', { id: 1 }] }], {}];
    await near.feed.submit(spec, { tag, events: [['e']] });
    await far.feed.submit({});
    assert.deepEqual(far.told[0], { count: 0, owner: 'kim', items: [] });
    assert.deepEqual([far.told[1].spec, far.told[1].events, far.told[1].state.items], [spec, [['e']], [{ id: 1 }]]);
    assert.deepEqual(
      [near.told[1].tag === tag, far.told[1].tag, far.told[1].isNoOp, far.told[2].isNoOp],
      [true, undefined, false, true],
    );
  });

  it("applies a remote writer's change once, whichever process it comes through", async () => {
    const [near, far] = [await follow(here), await follow(there)];
    const send = ({ feed }, seq, n) => feed.submit(add(n), { origin: { writer: 'page', seq } });
    await Promise.all([send(near, 1, 1), send(near, 1, 1), send(far, 1, 1)]);
    await assert.rejects(send(near, 2, -5), { code: 'INVALID_DOCUMENT' });
    await send(near, 3, 10);
    await assert.rejects(send(far, 2, -5), { code: 'NOT_APPLIED' });
    assert.equal((await send(far, 3, 10)).count, 11);
    assert.deepEqual([far.told.length, far.feed.lastSeq('page')], [3, 3]);
  });

  it('rolls back many changes together with few events', async () => {
    const board = await here.open('a');
    const dispatches = Array.from({ length: 2000 }, () => board.dispatch(add(-1)));
    let events = 0;
    board.on('change', () => events++);
    const results = await Promise.allSettled(dispatches);
    assert.ok(results.every(({ reason }) => reason.code === 'INVALID_DOCUMENT'));
    assert.ok(events > 0 && events < 10 && board.state.count === 0);
  });

  it('settles every dispatch when the document or the store closes', async () => {
    for (const closing of [board => board, () => store]) {
      const board = await here.open('a');
      let settled = 0;
      for (let n = 0; n < 1500; n++) void board.dispatch(add(1)).then(() => settled++);
      await closing(board).close();
      assert.equal(settled, 1500);
      await assert.rejects(board.dispatch(add(1)), { code: 'CLOSED' });
    }
    assert.equal((await there.get('a')).count, 3000);
  });
};
