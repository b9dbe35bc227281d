const assert = require('node:assert/strict');
const { TreeMachine } = require('../../dist/state/tree/machine');
const { Outbox } = require('../../dist/state/engine/outbox');
const { usePlace } = require('./support');

const TEN_MIB = 'x'.repeat(10 * 2 ** 20);

describe('the limits of a store', () => {
  describe('in memory', () => {
    const place = usePlace(async () => ({ url: 'memory:limits' }));

    it('stop a document from growing past 64 MiB, and let it shrink', async () => {
      const reducer = { update: (list, add) => (add ? [...list, TEN_MIB] : list.slice(0, -1)) };
      const lists = (await place.open({ documents: { lists: { reducer } } })).documents('lists');
      await lists.create('a', []);
      const list = await lists.open('a');
      const results = await Promise.allSettled(Array.from({ length: 7 }, () => list.dispatch(true)));
      assert.deepEqual(
        results.map(({ reason }) => reason?.code),
        [...Array(6), 'TOO_LARGE'],
      );
      assert.equal((await list.dispatch(false)).length, 5);
    });

    it('stop an object from growing past 64 MiB, and count what is replaced, deleted or rolled back', async () => {
      const { tree } = await place.open();
      for (const property of 'abcdef') await tree.put('k', property, TEN_MIB);
      await assert.rejects(tree.put('k', 'g', TEN_MIB), { code: 'TOO_LARGE' });
      await tree.put('k', 'a', `${TEN_MIB}y`);
      await assert.rejects(
        tree.batch([
          ['put', 'k', 'a', null],
          ['check', 'k'],
        ]),
        { code: 'CHECK_FAILED' },
      );
      await assert.rejects(tree.put('k', 'g', TEN_MIB), { code: 'TOO_LARGE' });
      await tree.put('k', 'a', null);
      await tree.put('k', 'g', TEN_MIB);
    });

    it('stop a list from growing past 256 MiB, and let it shrink', () => {
      const machine = new TreeMachine({});
      const append = () => machine.apply(['splice', 'k', -1, 0, TEN_MIB]);
      for (let count = 0; count < 25; count++) append();
      for (const shrink of [
        ['splice', 'k', 0, 1],
        ['removeFirst', 'k', TEN_MIB],
      ]) {
        assert.throws(append, { code: 'TOO_LARGE' });
        machine.apply(shrink);
        append();
      }
    });

    it('refuse writes past the backlog, and take more once those are confirmed', async () => {
      const { tree } = await place.open();
      const results = await Promise.allSettled(Array.from({ length: 10 }, () => tree.set('k', TEN_MIB)));
      assert.deepEqual(
        results.map(({ reason }) => reason?.code),
        [...Array(9), 'BACKLOG_FULL'],
      );
      await tree.set('k', 1);
    });
  });

  it('let a view ask for its new snapshot when the backlog is full', async () => {
    const outbox = new Outbox(1000, () => {});
    const calls = [outbox.add(async () => 'write', true, 96 * 2 ** 20 - 128)];
    outbox.resume(() => calls.push(outbox.add(async () => 'snapshot', true)));
    assert.deepEqual(await Promise.all(calls).finally(() => outbox.close(new Error())), ['write', 'snapshot']);
  });

  describe('with a peer that owns more than one message can hold', () => {
    const place = usePlace();

    it('let it come back after a failover', async () => {
      const first = await place.open();
      const { tree } = await place.open({ cluster: { isLeader: false } });
      await place.open({ grace: 30_000 });
      for (const key of 'abcdefg') await tree.set(`this/${key}`, TEN_MIB);
      await first.close();
      await tree.set('k', 1);
      assert.equal((await tree.get('this/a')).length, TEN_MIB.length);
    });
  });

  describe('with a paused leader', () => {
    const place = usePlace();

    it('do not keep close, or any dispatch, waiting for ever', async () => {
      const leader = await place.fork();
      const store = await place.open();
      await store.documents('boards').create('a', { count: 0 });
      const board = await store.documents('boards').open('a');
      leader.pause();
      const calls = [board.dispatch({ count: ['+', 1] }), store.tree.set('k', 1)];
      const refusals = calls.map(call => assert.rejects(call, { code: 'CLOSED' }));
      const start = performance.now();
      await Promise.all([store.close(), ...refusals]);
      assert.ok(performance.now() - start < 15_000);
      assert.equal(board.state.count, 0);
    });
  });
});
