const assert = require('node:assert/strict');
const diagnostics = require('node:diagnostics_channel');
const { once } = require('node:events');
const cluster = require('cluster-baton');
const { connect, logger, storage } = require('../fixtures/features/upstream.js');
const { until } = require('../support/until.js');
const { collect, failOver, inEveryRole, noted, useGroup } = require('./group.js');

describe('diagnostics channels', () => {
  const group = useGroup();
  const subscriptions = [];
  afterEach(() => subscriptions.splice(0).forEach(pair => diagnostics.unsubscribe(...pair)));

  function watch(name) {
    const events = [];
    subscriptions.push([`cluster-baton:${name}`, event => events.push(event)]);
    diagnostics.subscribe(...subscriptions.at(-1));
    return events;
  }

  inEveryRole(role => {
    it('publish one start and one end for each kind of call, without its arguments', async () => {
      const client = await group.clientAs(role);
      const [starts, ends] = [watch('call:start'), watch('call:end')];
      client.tell('private');
      await client.echo('private');
      await collect(client.count(2));
      await assert.rejects(client.hurried('private'));
      assert.deepEqual(
        starts.map(({ channel, method }) => `${channel}.${method}`),
        ['Upstream.tell', 'Upstream.echo', 'Upstream.count', 'Upstream.hurried'],
      );
      assert.equal(ends.length, 4);
      assert.ok(starts.every(event => ends.includes(event) && event.duration >= 0));
      assert.deepEqual(
        starts.map(({ error }) => error?.code),
        [undefined, undefined, undefined, 'RESPONSE_TIMEOUT'],
      );
      assert.doesNotMatch(JSON.stringify(ends), /private/);
    });

    it('publish an election', async () => {
      const elections = watch('election');
      await group.clientAs(role);
      assert.deepEqual(elections, [
        { channel: 'Upstream', port: group.port, pid: (group.leader ?? process).pid, role },
      ]);
    });
  });

  it('publish a stall, the election after a crash, and a resent call once', async () => {
    const client = await group.clientAs('follower', { heartbeatInterval: 50 });
    group.leader.pause();
    const [stalls, elections, ends] = ['stall', 'election', 'call:end'].map(watch);
    const call = client.repeatable('a');
    await once(client, 'cluster:stall');
    await failOver(group.leader, client);
    await Promise.all([call, client.open('a')]);
    const site = { channel: 'Upstream', port: group.port };
    assert.deepEqual(stalls, [{ ...site, pid: group.leader.pid, ms: 100 }]);
    assert.deepEqual(elections, [{ ...site, pid: process.pid, role: 'leader' }]);
    assert.equal(ends.filter(({ method }) => method === 'repeatable').length, 1);
  });
});

describe('AsyncLocalStorage', () => {
  const group = useGroup();
  const store = () => storage.getStore();

  inEveryRole(role => {
    it("is each caller's own after a call, in its callback and in its stream", async () => {
      const client = await group.clientAs(role);
      const visit = async () => [
        await client.echo().then(store),
        await client.shared('a').then(store),
        await new Promise(resolve => client.echo(1, () => resolve(store()))),
        await new Promise(resolve => client.late(() => resolve(store()))),
        await client.count(1).next().then(store),
      ];
      const visits = Array.from({ length: 100 }, (_, id) => storage.run(id, visit));
      await client.open('a');
      (await Promise.all(visits)).forEach((seen, id) => assert.deepEqual(seen, Array(5).fill(id)));
    });

    it("is the subscriber's in a listener, whoever pushes", async () => {
      const client = await group.clientAs(role);
      const seen = [];
      for (const id of ['a', undefined]) storage.run(id, () => client.subscribe('key', () => seen.push(store())));
      await storage.run('pusher', () => client.push('key', 1));
      storage.run('late', () => client.subscribe('key', () => seen.push(store())));
      await client.echo();
      assert.deepEqual(seen, ['a', undefined, 'late']);
    });

    it("is nobody's in the listeners of events", async () => {
      const client = await storage.run('creator', () => group.clientAs(role));
      const seen = [];
      client.on('news', () => seen.push(store()));
      await storage.run('caller', () => client.announce('news'));
      assert.deepEqual(seen, [undefined]);
    });

    it("is never a reader's in a generator that another began", async () => {
      const client = await group.clientAs(role);
      const stream = client.contexts(3);
      const items = [await storage.run('first', () => stream.next()), await storage.run('second', () => stream.next())];
      await storage.run('third', () => stream.return());
      const own = role === 'follower' ? undefined : 'first';
      assert.deepEqual(
        items.map(({ value }) => value),
        [own, own],
      );
      await noted(client, `finally in ${own}`);
    });
  });

  it("does not reach the leader's handling of other processes' calls", async () => {
    const client = await storage.run('creator', () => group.client());
    const follower = await group.child();
    await follower.run(({ client }) => client.subscribe('key', () => {}));
    const contexts = follower.run(async ({ client }) => {
      const seen = new Set();
      for (let i = 0; i < 200; i++) seen.add(await client.context());
      for await (const context of client.contexts(5000)) seen.add(context);
      return [...seen];
    });
    let isDone = false;
    void contexts.finally(() => (isDone = true));
    await storage.run('local', () => until(() => client.push('key', 1).then(() => isDone)));
    assert.deepEqual(await contexts, [undefined]);
  });

  it('does not reach the calls of a follower that were held while it was behind', async () => {
    const client = await group.client({ maxQueueSize: 1024 });
    const follower = await group.child();
    await follower.run(({ client }) => client.subscribe('key', () => {}));
    await noted(client, 'subscribe key');
    const contexts = follower.run(async ({ client }) => {
      const flood = client.push('key', 'x'.repeat(1 << 20), 30);
      const calls = Array.from({ length: 500 }, () => client.context());
      return [...new Set(await Promise.all([flood, ...calls]))];
    });
    await storage.run('local', () => client.push('key', 'x'.repeat(1 << 20), 30));
    assert.deepEqual(await contexts, [undefined]);
  });

  it("is each caller's own across a failover, and nobody's in what the new leader starts", async () => {
    const client = await storage.run('creator', () => group.clientAs('follower'));
    const seen = {};
    storage.run('subscriber', () => client.subscribe('config', () => (seen.listener = store())));
    const resent = storage.run('resent', () => new Promise(resolve => client.repeatable('a', () => resolve(store()))));
    await noted(client, 'start a');
    const waited = new Promise(resolve => {
      client.once('cluster:lost', () => resolve(Promise.all(['x', 'y'].map(id => storage.run(id, client.context)))));
    });
    client.once('cluster:leader', () => (seen.event = store()));
    await failOver(group.leader, client);
    await client.open('a');
    assert.deepEqual([await resent, await waited], ['resent', ['x', 'y']]);
    assert.deepEqual(seen, { listener: 'subscriber', event: undefined });
  });

  it("is nobody's in a job's task", async () => {
    const options = { port: group.port, logger };
    const seen = new Promise(resolve => {
      storage.run('creator', () => group.own(cluster.whileLeader('job', () => resolve(store()), options)));
    });
    assert.equal(await seen, undefined);
  });
});

describe('the trace hook', () => {
  const group = useGroup();

  inEveryRole(role => {
    it("carries each caller's context to the real method, and nothing into its arguments", async () => {
      const client = await group.clientAs(role, { traced: true });
      const calls = ['a', undefined, 'b'].map(id => storage.run(id, client.context));
      assert.deepEqual(await Promise.all(calls), ['a via Upstream.context', undefined, 'b via Upstream.context']);
      assert.equal(await storage.run('a', client.echo), undefined);
    });

    it('covers a stream to its last item', async () => {
      const client = await group.clientAs(role, { traced: true });
      const contexts = await storage.run('a', () => collect(client.contexts(5000)));
      assert.deepEqual([...new Set(contexts)], ['a via Upstream.contexts']);
    });

    it('fails only the call for which it throws, even a coalesced one', async () => {
      const client = await group.clientAs(role, { traced: true });
      await client.open('a');
      await assert.rejects(storage.run('broken', client.shared, 'a', 1), /the hook failed/);
      assert.equal((await cluster.withOptions(client, { timeout: 2000 }).shared('a', 1)).value, 1);
    });
  });

  it('is ignored by a leader that has none', async () => {
    await group.child();
    const client = await group.client({ traced: true });
    assert.deepEqual(await storage.run('a', () => Promise.all([client.context(), client.echo()])), [
      undefined,
      undefined,
    ]);
  });

  it('goes with a call that waits for a leader, or is sent to the next', async () => {
    const leader = await group.child({ traced: true });
    const client = group.own(connect({ port: group.port, traced: true }));
    assert.equal(await storage.run('a', client.context), 'a via Upstream.context');
    leader.pause();
    const resent = storage.run('b', client.context);
    await failOver(leader, client);
    assert.equal(await resent, 'b via Upstream.context');
  });
});
