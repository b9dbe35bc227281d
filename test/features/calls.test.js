const assert = require('node:assert/strict');
const { getEventListeners } = require('node:events');
const cluster = require('cluster-baton');
const { connect } = require('../fixtures/features/upstream.js');
const { until } = require('../support/until.js');
const { inEveryRole, noted, useGroup } = require('./group.js');

const { withOptions } = cluster;
const TIMED_OUT = { code: 'RESPONSE_TIMEOUT', name: 'ResponseTimeoutError' };

describe('deadlines and cancellation', () => {
  const group = useGroup();

  inEveryRole(role => {
    it("time out by the method's deadline, never early, and tell the real method", async () => {
      const client = await group.clientAs(role);
      const start = performance.now();
      await assert.rejects(client.hurried('a'), { ...TIMED_OUT, method: 'hurried' });
      assert.ok(performance.now() - start >= 59);
      await noted(client, 'abort a');
    });

    it("let withOptions' timeout replace the method's and responseTimeout", async () => {
      const client = await group.clientAs(role, { responseTimeout: 300 });
      const patient = withOptions(client, { timeout: 20000 }).hurried('a');
      await assert.rejects(withOptions(client, { timeout: 350 }).hold('b'), { ...TIMED_OUT, message: /in 350ms/ });
      await client.open('a');
      assert.equal(typeof (await patient), 'number');
    });

    it('abort with the reason as cause, in promise and callback form', async () => {
      const client = await group.clientAs(role);
      const controller = new AbortController();
      const { hold } = withOptions(client, { signal: controller.signal });
      const rejected = assert.rejects(hold('a'), { code: 'ABORTED', name: 'AbortError', cause: 'enough' });
      const called = new Promise(resolve => hold('b', resolve));
      await noted(client, 'start b');
      controller.abort('enough');
      await rejected;
      assert.equal((await called).code, 'ABORTED');
      await assert.rejects(hold('c'), { code: 'ABORTED' });
      assert.deepEqual(await client.notes(), ['start a', 'start b', 'abort a', 'abort b']);
    });

    it('keep one listener on a shared signal, and none once the calls have settled', async () => {
      const client = await group.clientAs(role);
      const { signal } = new AbortController();
      const calls = Array.from({ length: 50 }, () => withOptions(client, { signal }).hold('a'));
      assert.equal(getEventListeners(signal, 'abort').length, 1);
      await Promise.all([...calls, client.open('a')]);
      assert.equal(getEventListeners(signal, 'abort').length, 0);
      assert.ok(!(await client.notes()).includes('abort a'));
    });

    it('refuse callSignal() after the first await', async () => {
      await assert.rejects((await group.clientAs(role)).late(), { code: 'NOT_IN_CALL' });
      assert.throws(cluster.callSignal, { code: 'NOT_IN_CALL' });
    });
  });

  it('name what is wrong with the options', async () => {
    const client = await group.clientAs('single');
    assert.throws(() => withOptions(client, { timeout: -1 }), { code: 'BAD_OPTION', message: /timeout/ });
    assert.throws(() => withOptions(client, { signal: new AbortController() }), { message: /an AbortSignal/ });
    assert.throws(() => withOptions(client, AbortSignal.abort()), { message: /\{ signal, timeout \}/ });
    assert.throws(() => withOptions(client), { code: 'BAD_ARGUMENT' });
    assert.throws(() => withOptions({}, {}), { code: 'BAD_ARGUMENT' });
    assert.equal(await withOptions(client, { signal: null, timeout: null }).echo(1), 1);
  });

  it('cover the wait for a leader, and a call that gave up is never run', async () => {
    const client = group.own(connect({ port: group.port, isLeader: false }));
    await assert.rejects(client.hurried('a'), TIMED_OUT);
    await assert.rejects(withOptions(client, { signal: AbortSignal.timeout(5) }).hold('b'), { code: 'ABORTED' });
    await group.client();
    assert.deepEqual(await client.notes(), []);
  });

  it("fire the real method's signal at the caller's death", async () => {
    const client = await group.client();
    const caller = await group.child();
    await caller.run(({ client }) => void client.hold('a'));
    await noted(client, 'start a');
    await caller.kill();
    await noted(client, 'abort a');
  });

  it('follow a call to the next leader', async () => {
    const client = await group.clientAs('follower');
    const controller = new AbortController();
    const aborted = assert.rejects(withOptions(client, { signal: controller.signal }).repeatable('a'), {
      code: 'ABORTED',
    });
    const timed = assert.rejects(withOptions(client, { timeout: 700 }).repeatable('b'), TIMED_OUT);
    await noted(client, 'start b');
    await group.leader.kill();
    await until(() => client.isClusterClientLeader && client.isReady);
    controller.abort();
    await Promise.all([aborted, timed]);
    assert.deepEqual(await client.notes(), ['start a', 'start b', 'abort a', 'abort b']);
  });
});

describe('idempotent calls', () => {
  const group = useGroup();

  inEveryRole(role => {
    it('run once when nothing fails', async () => {
      const client = await group.clientAs(role);
      await Promise.all([client.repeatable('a'), client.open('a')]);
      assert.deepEqual(await client.notes(), ['start a']);
    });
  });

  for (const successor of ['their own process', 'another process']) {
    it(`go in order to ${successor} after a crash, while other calls reject`, async () => {
      const leader = await group.child();
      const other = successor === 'another process' && (await group.child());
      const client = await group.client(other ? { isLeader: false } : {});
      const calls = [client.repeatable('a'), client.repeatable('b')];
      const lost = assert.rejects(client.hold('c'), { code: 'LEADER_LOST', pid: leader.pid });
      await noted(client, 'start c');
      await leader.kill();
      await lost;
      await Promise.all([client.open('a'), client.open('b')]);
      assert.deepEqual(await Promise.all(calls), Array(2).fill((other || process).pid));
      assert.deepEqual(await client.notes(), ['start a', 'start b']);
    });
  }

  it('give up on a call that has killed six leaders', async () => {
    const members = await Promise.all(Array.from({ length: 7 }, () => group.child()));
    const client = await group.client({ isLeader: false });
    await assert.rejects(client.fatal(), { code: 'LEADER_LOST' });
    assert.equal(await client.echo('alive'), 'alive');
    await until(() => members.filter(member => member.status === undefined).length === 1);
  });
});

describe('coalesced calls', () => {
  const group = useGroup();
  const runs = async client => (await client.notes()).filter(note => note.startsWith('start')).length;

  inEveryRole(role => {
    it('share one run while it lasts, and each get a result of their own', async () => {
      const client = await group.clientAs(role);
      const calls = Array.from({ length: 1000 }, () => client.shared('a', { list: [1] }));
      await client.open('a');
      const results = await Promise.all(calls);
      assert.equal(await runs(client), 1);
      assert.equal(new Set(results.map(result => result.value.list)).size, 1000);
      for (const { value } of results) assert.deepEqual(value, { list: [1] });
      await client.shared('a', { list: [1] });
      assert.equal(await runs(client), 2);
    });

    it('are shared only if the method could not tell their arguments apart', async () => {
      const client = await group.clientAs(role);
      const values = () => {
        const cycle = {};
        cycle.self = cycle;
        const scalars = [
          undefined,
          null,
          'null',
          0,
          -0,
          '0',
          0n,
          NaN,
          true,
          '',
          'a,b',
          new Date(0),
          new Date(1),
          /a/,
          /a/g,
        ];
        const objects = [{}, { a: undefined }, { a: 1, b: 1 }, { b: 1, a: 1 }, { a: [1] }, { a: 1 }, cycle];
        const lists = [[], ['a', 'b'], ['a,b'], new Set(['a', 'b']), new Set(['b', 'a']), new Map([['a', 'b']])];
        return [...scalars, ...objects, ...lists, Buffer.from('a'), Buffer.from('b'), Uint8Array.of(97)];
      };
      const calls = [...values(), ...values()].map(value => client.shared('a', value));
      await client.open('a');
      const results = (await Promise.all(calls)).map(({ value }) => value);
      assert.deepEqual(results, [...values(), ...values()]);
      assert.equal(await runs(client), values().length);
    });

    it('share a failure, which is not remembered', async () => {
      const client = await group.clientAs(role);
      const fail = () => assert.rejects(client.shared('a', 'fail'), { code: 'UPSTREAM' });
      await Promise.all([fail(), fail(), client.open('a')]);
      await fail();
      assert.equal(await runs(client), 2);
    });

    it('abort the run only when the last caller has given up', async () => {
      const client = await group.clientAs(role);
      const controllers = [new AbortController(), new AbortController()];
      const calls = controllers.map(({ signal }) => assert.rejects(withOptions(client, { signal }).shared('a')));
      controllers[0].abort();
      assert.deepEqual(await client.notes(), ['start a']);
      controllers[1].abort();
      await Promise.all([...calls, client.shared('a'), client.open('a')]);
      assert.deepEqual(await client.notes(), ['start a', 'abort a', 'start a']);
    });
  });

  it('are not shared when an argument hides its state', async () => {
    const client = await group.clientAs('leader');
    const hiding = n => [() => n, new URLSearchParams(`a=${n}`), { [Symbol.for('gt')]: n }, Object.create({ n })];
    const calls = [...hiding(1), ...hiding(2)].map(value => client.shared('a', [value]));
    await Promise.all([...calls, client.open('a')]);
    assert.equal(await runs(client), 8);
  });

  it("are shared between processes, and outlive the first caller's death", async () => {
    const client = await group.client();
    const [first, second] = await Promise.all([group.child(), group.child()]);
    await first.run(({ client }) => void client.shared('a', { id: 1 }));
    await noted(client, 'start a');
    const calls = [client.shared('a', { id: 1 }), second.run(({ client }) => client.shared('a', { id: 1 }))];
    await first.kill();
    await until(async () => (await cluster.status(client)).followers.map(f => f.callsInFlight).join() === '1');
    await client.open('a');
    assert.deepEqual(await Promise.all(calls), Array(2).fill({ pid: process.pid, value: { id: 1 } }));
    assert.deepEqual(await client.notes(), ['start a']);
  });

  it('are shared again on the next leader, if idempotent', async () => {
    const client = await group.clientAs('follower');
    const calls = Array.from({ length: 100 }, () => client.shared('a'));
    await noted(client, 'start a');
    await group.leader.kill();
    await until(() => client.isClusterClientLeader);
    await client.open('a');
    for (const { pid } of await Promise.all(calls)) assert.equal(pid, process.pid);
    assert.equal(await runs(client), 1);
  });
});
