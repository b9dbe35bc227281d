const assert = require('node:assert/strict');
const { Readable } = require('node:stream');
const { setTimeout: sleep } = require('node:timers/promises');
const cluster = require('cluster-baton');
const { until } = require('../support/until.js');
const { collect, inEveryRole, noted, useGroup } = require('./group.js');

const upTo = length => Array.from({ length }, (_, i) => i);

describe('streams', () => {
  const group = useGroup();

  inEveryRole(role => {
    it('give every item in order, then the return value', async () => {
      const client = await group.clientAs(role);
      assert.deepEqual(await collect(client.count(20000)), upTo(20000));
      const stream = client.count(2);
      assert.deepEqual(await Promise.all(upTo(4).map(() => stream.next())), [
        { done: false, value: 0 },
        { done: false, value: 1 },
        { done: true, value: 'end' },
        { done: true, value: undefined },
      ]);
    });

    it('carry items of any size, side by side', async () => {
      const client = await group.clientAs(role);
      const check = async ([count, size]) => {
        const expected = upTo(count).map(i => ({ i, bytes: Buffer.alloc(size, i) }));
        assert.deepEqual(await collect(client.count(count, { size })), expected);
      };
      await Promise.all(
        [
          [3, 3 << 20],
          [100, 70000],
          [3000, 10],
          [0, 0],
        ].map(check),
      );
    });

    it('start at the first read, and run no further ahead than the window', async () => {
      const client = await group.clientAs(role);
      const stream = client.count(1e9, { size: 64 << 10 });
      assert.equal(await client.progress(), 0);
      for (let read = 1; read <= 100; read++) {
        await stream.next();
        const ahead = (await client.progress()) - read;
        assert.ok(ahead <= (role === 'follower' ? 16 : 0), `${ahead} items ahead`);
      }
    });

    it('end the generator when the loop is left, by break, throw or disposal', async () => {
      const client = await group.clientAs(role);
      for await (const i of client.count(1e9)) if (i === 3) break;
      const [thrown, disposed, piped] = upTo(3).map(() => client.count(1e9));
      await Promise.all([thrown.next(), disposed.next()]);
      await assert.rejects(thrown.throw(new Error('mine')), /mine/);
      await disposed[Symbol.asyncDispose]();
      assert.deepEqual(await Readable.from(piped).take(2).toArray(), [0, 1]);
      await until(async () => (await client.notes()).length === 4);
      assert.deepEqual(await thrown.next(), { done: true, value: undefined });
      assert.equal((await cluster.status(client)).callsInFlight, 0);
    });

    it('fire the signal of a generator that is waiting when its consumer leaves', async () => {
      const client = await group.clientAs(role);
      const stream = client.gated('a', 0);
      const read = stream.next();
      await noted(client, 'start a');
      await stream.return();
      assert.equal((await read).done, true);
      await noted(client, 'finally');
      assert.deepEqual(await client.notes(), ['start a', 'abort a', 'finally']);
    });

    it("give the items before the generator's error, whatever its code", async () => {
      const client = await group.clientAs(role);
      const stream = client.count(3, { failure: 'ABORTED' });
      const items = [(await stream.next()).value];
      await client.echo();
      await assert.rejects(collect(stream, items), { code: 'ABORTED', message: 'generator failed' });
      assert.deepEqual(items, [0, 1, 2]);
    });

    for (const count of [5, 1e9]) {
      it(`give no more of ${count} items once aborted or timed out`, async () => {
        const client = await group.clientAs(role);
        const controller = new AbortController();
        const aborted = cluster.withOptions(client, { signal: controller.signal }).count(count);
        const timed = cluster.withOptions(client, { timeout: 200 }).count(count);
        await Promise.all([aborted.next(), timed.next()]);
        await client.echo();
        controller.abort();
        await assert.rejects(aborted.next(), { code: 'ABORTED', channel: 'Upstream', method: 'count' });
        await until(async () => (await client.notes()).length === 2);
        await sleep(210);
        await assert.rejects(timed.next(), { code: 'RESPONSE_TIMEOUT' });
        assert.equal((await timed.next()).done, true);
      });
    }

    it('outlast responseTimeout', async () => {
      const client = await group.clientAs(role);
      const patient = await group.client({ singleMode: role === 'single', responseTimeout: 20 });
      const items = collect(patient.gated('a', 1));
      await sleep(80);
      await client.open('a');
      assert.equal((await items).length, 2);
    });

    it('come from any async iterable, and refuse what is none', async () => {
      const client = await group.clientAs(role);
      assert.deepEqual(await collect(client.readable(['a', 'b'])), ['a', 'b']);
      await assert.rejects(collect(client.readable(null)), { code: 'NOT_A_STREAM' });
    });

    it('reject when their client closes', async () => {
      const client = await group.clientAs(role);
      const rejected = assert.rejects(collect(client.gated('a', 0)), { code: 'CLOSED' });
      await noted(client, 'start a');
      await client.close();
      await rejected;
      await assert.rejects(client.count(1).next(), { code: 'CLOSED' });
    });
  });

  it('fail at an item that cannot be sent, and end the generator', async () => {
    const client = await group.clientAs('follower');
    const items = [];
    await assert.rejects(collect(client.unsendable(), items), { code: 'UNSENDABLE' });
    assert.deepEqual(items, [1]);
    await noted(client, 'finally');
  });

  it("end the generator at the consumer's death", async () => {
    const client = await group.client();
    const consumer = await group.child();
    await consumer.run(({ client }) => Promise.all([client.count(1e9).next(), client.gated('a', 1).next()]));
    await consumer.kill();
    await until(async () => (await client.notes()).length === 4);
    assert.deepEqual((await client.notes()).sort(), ['abort a', 'finally', 'finally', 'start a']);
  });

  it("reject at the leader's death, unless idempotent and still without an item", async () => {
    const client = await group.clientAs('follower');
    const items = [];
    const begun = assert.rejects(collect(client.gated('a', 2), items), { code: 'LEADER_LOST' });
    const empty = collect(client.gated('b', 0));
    await until(() => items.length === 2);
    await noted(client, 'start b');
    await group.leader.kill();
    await begun;
    await client.open('b');
    assert.deepEqual(await empty, [process.pid]);
  });

  it('run to their end through a handover, within responseTimeout', async () => {
    const leader = await group.client();
    const consumer = await group.child();
    await consumer.run(scope => (scope.stream = scope.client.count(5000)).next());
    const resigned = cluster.resign(leader);
    const last = await consumer.run(async ({ stream }) => {
      let last;
      for await (last of stream);
      return last;
    });
    assert.deepEqual([last, await resigned], [4999, true]);
  });

  it('cannot hold up a handover for longer', async () => {
    const leader = await group.client({ responseTimeout: 50 });
    const follower = await group.client();
    const rejected = [leader, follower].map(client =>
      assert.rejects(collect(client.gated('a', 1)), { code: 'LEADER_LOST' }),
    );
    await noted(follower, 'start a');
    assert.equal(await cluster.resign(leader), true);
    await Promise.all(rejected);
  });
});
