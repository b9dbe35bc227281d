const assert = require('node:assert/strict');
const { fork } = require('node:child_process');
const { once } = require('node:events');
const cluster = require('cluster-baton');
const co = require('co');
const { Registry, define, transcode } = require('../fixtures/client/registry');
const { freePort } = require('../support/ports');

for (const role of ['leader', 'follower', 'single']) {
  describe(`a client as ${role}`, () => {
    let port, child, clients, options, client;
    let channels = 0;

    /** Another client of the current channel. */
    function another() {
      const { transcoded, ...rest } = options;
      clients.push(define(cluster(Registry, { ...rest, transcode: transcoded ? transcode : undefined })).create({}));
      return clients.at(-1);
    }

    /** The first client of a new channel, not ready yet. */
    async function open(more) {
      options = { port, name: `channel ${++channels}`, singleMode: role === 'single', ...more };
      if (child) {
        child.send(options);
        await once(child, 'message');
      }
      return another();
    }

    /** Everything sent so far has been handled, and what it pushed has been delivered. */
    const settle = (...all) => [...all, ...all].reduce((done, one) => done.then(() => one.echo()), Promise.resolve());

    function collect(target, reg) {
      const values = [];
      values.listener = value => values.push(value);
      target.subscribe(reg, values.listener);
      return values;
    }

    before(async () => {
      port = await freePort();
      if (role === 'follower') child = fork(require.resolve('../fixtures/client/leader'));
    });
    after(() => child && (child.disconnect(), once(child, 'exit')));
    beforeEach(async () => {
      clients = [];
      client = await open();
      await client.ready();
    });
    afterEach(() => Promise.all(clients.map(cluster.close)));

    it('knows its role, and is an sdk-base object', async () => {
      assert.equal(client.isClusterClientLeader, role !== 'follower');
      assert.equal((await cluster.status(client)).role, role);
      assert.equal(client.options.responseTimeout, 3000);
      assert.equal(client.getMaxListeners(), 20);
      assert.equal(
        client.on('x', () => {}),
        client,
      );
      assert.equal(client.version, 7);
    });

    it('gives an async method exactly its arguments', async () => {
      const args = [undefined, null, new Map([[1n, Buffer.from('b')]]), -0, undefined];
      assert.deepEqual(await client.echo(...args), args);
      assert.equal(await client.inherited(), 'from the parent');
      assert.equal(client._secret, undefined);
    });

    it('takes a trailing callback instead of returning a promise', async () => {
      const outcome = (method, ...args) =>
        new Promise(resolve =>
          assert.equal(
            client[method](...args, (...all) => resolve(all)),
            undefined,
          ),
        );
      assert.deepEqual(await outcome('echo', 1), [null, [1]]);
      assert.deepEqual(await outcome('add', 1, 2), [null, 3]);
      assert.equal((await outcome('add', -1, 2))[0].message, 'negative');
    });

    it('settles a plain method by its callback, its thenable or, if told to, its value', async () => {
      assert.deepEqual(await Promise.all([client.add(1, 2), client.promised('p'), client.length('four')]), [3, 'p', 4]);
    });

    it('runs a generator method under await, yield and yield*', async () => {
      assert.equal(await client.double(1), 2);
      assert.deepEqual(
        await co(function* () {
          return [yield client.double(2), yield* client.double(3)];
        }),
        [4, 6],
      );
    });

    it('rejects with the real error, and with an error when there was none', async () => {
      await assert.rejects(client.fail(), {
        name: 'TypeError',
        message: 'refused',
        code: 'E_NO',
        cause: 'why',
        stack: /registry\.js/,
      });
      await assert.rejects(client.fail('nothing'), { code: 'METHOD_FAILED' });
      await assert.rejects(client.length(null), TypeError);
    });

    it('runs one-way calls in order, and reports a failed one as an event', async () => {
      const failure = once(client, 'error');
      assert.equal(client.note(1), undefined);
      client.note('throw');
      client.note(2, 3);
      assert.equal((await failure)[0].message, 'one-way failed');
      assert.deepEqual(await client.journal(), [
        ['note', 1],
        ['note', 2, 3],
      ]);
    });

    it('keeps many calls apart, small and large', async () => {
      const values = Array.from({ length: 3000 }, (_, i) => (i % 100 ? { i } : Buffer.alloc(i * 300, i)));
      assert.deepEqual(
        await Promise.all(values.map(value => client.echo(value))),
        values.map(value => [value]),
      );
    });

    it('holds what is asked before ready, in order and as it was at the time', async () => {
      const early = await open();
      const values = collect(early, { id: 'k' });
      const reused = { id: 'k', value: 1 };
      early.publish(reused);
      const first = early.echo(reused);
      reused.value = 2;
      early.publish(reused);
      assert.deepEqual(await first, [{ id: 'k', value: 1 }]);
      await settle(early);
      assert.deepEqual([...values], [1, 2]);
    });

    it(
      role === 'follower' ? 'fails only the call whose value cannot be sent' : 'passes its own calls by reference',
      async () => {
        const value = { pending: Promise.resolve() };
        const early = await open();
        const [odd, next] = await Promise.allSettled([early.echo(value), client.echo(1)]);
        assert.deepEqual(next.value, [1]);
        if (role === 'follower') assert.equal(odd.reason.code, 'UNSENDABLE');
        else assert.equal(odd.value[0], value);
      },
    );

    it('shares one real subscription, and gives a late subscriber the last value', async () => {
      const other = another();
      const reg = { id: 'k', zone: 1 };
      const first = collect(client, reg);
      client.publish({ id: 'k', value: { n: 1 } });
      client.publish({ id: 'k', value: { n: 2 } });
      await settle(client);
      const late = [collect(client, reg), collect(other, { zone: 1, id: 'k' })];
      assert.deepEqual(late.flat(), [], 'called inside subscribe');
      await settle(client, other);
      assert.deepEqual([[...first], ...late.flat()], [[{ n: 1 }, { n: 2 }], { n: 2 }, { n: 2 }]);
      assert.notEqual(late[0][0], late[1][0]);
      assert.deepEqual(await client.journal(), [['subscribe', 'k']]);
      assert.deepEqual(reg, { id: 'k', zone: 1 });
    });

    it('subscribes to strings and arrays', async () => {
      client.publish({ id: 's', value: 1 });
      client.publish({ id: 'a,b', value: 2 });
      const values = [collect(client, 's'), collect(client, ['a', 'b'])];
      await settle(client);
      assert.deepEqual(values.flat(), [1, 2]);
    });

    it('tells the real client of the last unsubscribe only', async () => {
      const other = another();
      const [a, b, c] = [client, client, other].map(target => collect(target, { id: 'k' }));
      await settle(client, other);
      client.unSubscribe({ id: 'k' }, a.listener);
      client.publish({ id: 'k', value: 1 });
      await settle(client, other);
      client.unSubscribe({ id: 'k' });
      client.publish({ id: 'k', value: 2 });
      await settle(client, other);
      assert.deepEqual([[...a], [...b], [...c]], [[], [1], [1, 2]]);
      assert.deepEqual(await client.journal(), [['subscribe', 'k']]);
      other.unSubscribe({ id: 'k' });
      assert.deepEqual(await other.journal(), [['unSubscribe', 'k', true]]);
    });

    it('reports a throwing subscribe or listener, and still runs the other listeners', async () => {
      const errors = [];
      client.on('error', error => errors.push(error.message));
      client.subscribe({ id: 'refused' }, () => {});
      client.subscribe({ id: 'k' }, () => assert.fail('sync'));
      client.subscribe({ id: 'k' }, async () => assert.fail('async'));
      client.subscribe({ id: 'k' }, function* () {
        yield Promise.reject(new Error('generator'));
      });
      const values = collect(client, { id: 'k' });
      client.publish({ id: 'k', value: 1 });
      await settle(client, client);
      await new Promise(setImmediate);
      assert.deepEqual(
        [errors.sort((a, b) => a.localeCompare(b)), [...values]],
        [['async', 'generator', 'no such topic', 'sync'], [1]],
      );
    });

    it('gives each push to one listener without isBroadcast, and replays none', async () => {
      const one = await open({ isBroadcast: false });
      await one.ready();
      const other = another();
      const lists = [one, one, other].map(target => collect(target, { id: 'k' }));
      await settle(one, other);
      for (let value = 0; value < 8; value++) one.publish({ id: 'k', value });
      await settle(one, other);
      const late = collect(one, { id: 'k' });
      await settle(one);
      assert.deepEqual(
        lists.flat().sort((a, b) => a - b),
        [0, 1, 2, 3, 4, 5, 6, 7],
      );
      assert.ok(lists.every(list => list.length > 0));
      assert.equal(late.length, 0);
    });

    it('identifies subscriptions by formatKey', async () => {
      const keyed = await open({ formatKey: reg => reg.id });
      collect(keyed, { id: 'k', noise: 1 });
      collect(keyed, { id: 'k', noise: 2 });
      assert.deepEqual(await keyed.journal(), [['subscribe', 'k']]);
    });

    it('reports a late first value, delivers it all the same, and says nothing of a cancelled one', async () => {
      const timed = await open({ subscribeTimeout: 40 });
      await timed.ready();
      collect(timed, { id: 'cancelled' });
      timed.unSubscribe({ id: 'cancelled' });
      const values = collect(timed, { id: 'k' });
      assert.match((await once(timed, 'error'))[0].message, /^subscribe timeout for \{"id":"k"\}/);
      timed.publish({ id: 'k', value: 1 });
      await settle(timed);
      assert.deepEqual([...values], [1]);
    });

    it('applies transcode to each argument, result and pushed value', async () => {
      const coded = await open({ transcoded: true });
      const values = collect(coded, { id: 'k' });
      coded.publish({ id: 'k', value: new Date(0) });
      await coded.ready();
      coded.note(new Date(0), undefined);
      const date = role === 'follower' ? '1970-01-01T00:00:00.000Z' : new Date(0);
      assert.deepEqual((await coded.journal())[1].slice(0, 2), ['note', date]);
      assert.deepEqual([...values], ['1970-01-01T00:00:00.000Z']);
      await assert.rejects(coded.fail(), { code: 'E_NO' });
    });

    it("re-emits the real client's events with all their arguments", async () => {
      const heard = [];
      client.on('state', () => assert.fail('listener'));
      for (const event of ['state', 'error', 'close'])
        client.on(event, (...args) => heard.push([event, args[0]?.message ?? args]));
      await client.announce('state', 1, { two: 2 });
      await client.announce('error', 'a string');
      await client.announce('close');
      assert.deepEqual(heard, [
        ['error', 'listener'],
        ['state', [1, { two: 2 }]],
        ['error', ['a string']],
        ['close', []],
      ]);
      assert.deepEqual(await client.echo(1), [1]);
    });

    it('still hears events after removeAllListeners', async () => {
      client.on('state', () => assert.fail()).removeAllListeners();
      const [args] = await Promise.all([once(client, 'state'), client.announce('state', 5)]);
      assert.deepEqual(args, [5]);
    });

    it('has methods that a test can stub, and explains one that is not delegated', () => {
      const { writable, configurable } = Object.getOwnPropertyDescriptor(client, 'echo');
      assert.ok(writable && configurable);
      assert.throws(() => client.notDelegated(), { code: 'NOT_DELEGATED', message: /\.delegate\('notDelegated'\)/ });
      assert.throws(() => client.publish({ id: 'k' }, 'more'), { code: 'BAD_ARGUMENT', message: /invoke/ });
    });

    it('finishes its calls when it closes, closes once, and rejects later calls', async () => {
      const running = client.add(1, 2);
      await Promise.all([client.close(), cluster.close(client), client[Symbol.for('ClusterClient#close')]()]);
      assert.equal(await running, 3);
      await assert.rejects(client.echo(), { code: 'CLOSED' });
      await assert.rejects(client.ready(), { code: 'CLOSED' });
    });
  });
}
