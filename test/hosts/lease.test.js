const assert = require('node:assert/strict');
const { once } = require('node:events');
const { setTimeout: sleep } = require('node:timers/promises');
const cluster = require('cluster-baton');
const { Child } = require('../support/processes');
const { until } = require('../support/until');
const { ask, connectionsOf, newName, useWorld } = require('./support');

const LEASE = 600;

describe('whileLeader with a url', () => {
  const world = useWorld();
  let runs;
  beforeEach(() => (runs = []));

  /** A job on a host of its own, whose task takes `linger` ms to stop. */
  function start(host, url, { linger = 0, ...options } = {}) {
    async function task(signal, { token }) {
      const run = { host, token, rivals: runs.filter(({ hasEnded }) => !hasEnded).length };
      runs.push(run);
      await once(signal, 'abort');
      await sleep(linger);
      run.hasEnded = true;
    }
    const job = world.keep(cluster.whileLeader('job', task, { url, lease: LEASE, scope: newName(), ...options }));
    job.errors = [];
    return job.on('error', error => job.errors.push(error.code));
  }
  async function expectRuns(...hosts) {
    await until(() => runs.length >= hosts.length, `run ${hosts.length}`);
    assert.deepEqual(
      runs.map(({ host, rivals }) => [host, rivals]),
      hosts.map(host => [host, 0]),
    );
    runs.forEach(({ token }, index) => assert.ok(Number.isSafeInteger(token) && token > (runs[index - 1]?.token ?? 0)));
  }

  it('runs on one host, and passes on only when the task has returned, however long that takes', async () => {
    const server = await world.redis();
    const scope = newName();
    const a = start('a', server.url, { linger: LEASE * 1.5, scope });
    await expectRuns('a');
    const follower = start('follower', server.url, { scope });
    const b = start('b', server.url);
    await Promise.all([follower.ready(), until(async () => (await connectionsOf(server)) === 2)]);
    await follower.close();
    await a.close();
    await expectRuns('a', 'b');
    assert.deepEqual([a.errors, b.errors], [[], []]);
  });

  it('aborts a holder that is cut off before another starts, and lets it compete again', async () => {
    const server = await world.redis();
    const proxy = await world.proxy(server);
    const a = start('a', proxy.url);
    await expectRuns('a');
    const b = start('b', server.url);
    proxy.cut();
    await expectRuns('a', 'b');
    assert.ok(a.errors.includes('LEASE_LOST'));
    proxy.reset();
    await b.close();
    await expectRuns('a', 'b', 'a');
  });

  it('grants nothing while a lease that Redis has forgotten may still run, and keeps tokens rising', async () => {
    const server = await world.redis();
    const proxy = await world.proxy(server);
    start('a', proxy.url);
    await expectRuns('a');
    proxy.cut();
    await ask(server, 'FLUSHALL');
    start('b', server.url);
    await expectRuns('a', 'b');
  });

  it('keeps the task running over a dropped connection', async () => {
    const proxy = await world.proxy(await world.redis());
    start('a', proxy.url);
    await expectRuns('a');
    proxy.reset();
    await sleep(LEASE);
    assert.deepEqual(
      runs.map(({ hasEnded }) => hasEnded),
      [undefined],
    );
  });

  it('takes over from a holder that is killed, and lets a process that has closed exit', async () => {
    const { url } = await world.redis();
    const fork = () =>
      world.keep(new Child(require.resolve('../fixtures/hosts/job'), { args: [url, newName(), `${LEASE}`] }));
    const first = fork();
    const token = await first.heard('token');
    const second = fork();
    await first.kill();
    assert.ok((await second.heard('token')) > token);
    await second.run(({ job }) => job.close());
    assert.equal(await second.finish(), 0);
  });

  it('starts a task that has thrown again, under the same lease', async () => {
    const { url } = await world.redis();
    const tokens = [];
    function task(_, { token }) {
      if (tokens.push(token) === 1) throw new Error('first try');
    }
    const job = world.keep(cluster.whileLeader('job', task, { url, lease: 300, singleMode: true }));
    assert.equal((await once(job, 'error'))[0].message, 'first try');
    await until(() => tokens.length === 2);
    assert.equal(tokens[0], tokens[1]);
  });

  it('runs nothing for a user without INFO, to whom a restart could give a second holder', async () => {
    const { url } = await world.redis(['--user', 'app', 'on', '>word', '~*', '+@all', '-@dangerous']);
    const [error] = await once(start('a', url.replace('//', '//app:word@')), 'error');
    assert.match(error.message, /a lease needs INFO/);
    assert.deepEqual([error.code, runs], ['REDIS_REFUSED', []]);
  });

  it('reports a wrong password once, runs nothing, and refuses bad options', async () => {
    const { url } = await world.redis(['--requirepass', 'right']);
    const job = start('a', url.replace('//', '//:wrong@'));
    await until(() => job.errors.length > 0);
    await job.close();
    assert.deepEqual([job.errors, runs], [['REDIS_REFUSED'], []]);
    assert.throws(() => start('a', 'file:./run'), { code: 'BAD_URL' });
    assert.throws(() => start('a', ''), { code: 'BAD_URL' });
    assert.throws(() => start('a', url, { lease: 5 }), { code: 'BAD_OPTION', message: /lease must be/ });
    assert.throws(() => start('a', undefined), { code: 'BAD_OPTION', message: /url must be/ });
  });
});
