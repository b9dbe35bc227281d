const assert = require('node:assert/strict');
const { once } = require('node:events');
const { setTimeout: sleep } = require('node:timers/promises');
const cluster = require('cluster-baton');
const { logger } = require('../fixtures/features/upstream.js');
const { until } = require('../support/until.js');
const { useGroup } = require('./group.js');

describe('whileLeader', () => {
  const group = useGroup();
  const start = (task, options) =>
    group.own(cluster.whileLeader('job', task, { port: group.port, logger, ...options }));

  /** A task that takes a moment to stop, so that an overlap would show in `log`. */
  const logging = (log, who) => async signal => {
    log.push(`${who} starts`);
    await once(signal, 'abort');
    await sleep(20);
    log.push(`${who} stops`);
  };

  for (const singleMode of [false, true]) {
    describe(singleMode ? 'in single mode' : 'on a port', () => {
      it('runs one task, and the next only when that has returned', async () => {
        const log = [];
        const jobs = [];
        for (const who of 'abc') await jobs[jobs.push(start(logging(log, who), { singleMode })) - 1].ready();
        await jobs[1].close();
        assert.deepEqual(log, ['a starts']);
        await jobs[0].close();
        assert.equal(log[1], 'a stops');
        await until(() => log.length === 3);
        await jobs[2].close();
        assert.deepEqual(log, ['a starts', 'a stops', 'c starts', 'c stops']);
      });

      it('runs jobs of different names side by side', async () => {
        const log = [];
        for (const name of 'ab')
          group.own(cluster.whileLeader(name, logging(log, name), { port: group.port, singleMode }));
        await until(() => log.length === 2);
      });

      it('keeps the lead after the task returns, and fires its signal at close', async () => {
        const signals = [];
        const jobs = [0, 1].map(() => start(signal => signals.push(signal), { singleMode }));
        await Promise.all(jobs.map(job => job.ready()));
        assert.deepEqual(
          signals.map(signal => signal.aborted),
          [false],
        );
        await Promise.all(jobs.map(job => job.close()));
        assert.ok(signals.every(signal => signal.aborted));
      });

      it('reports a failure and starts again, later each time and with a new signal', async () => {
        const runs = [];
        const errors = [];
        const task = signal => {
          if (runs.push({ signal, at: performance.now() }) < 3) throw new Error(`run ${runs.length}`);
        };
        start(task, { singleMode }).on('error', error => errors.push(error.message));
        await until(() => runs.length === 3);
        assert.deepEqual(errors, ['run 1', 'run 2']);
        assert.deepEqual(
          runs.map(({ signal }) => signal.aborted),
          [true, true, false],
        );
        assert.ok(runs[1].at - runs[0].at >= 70 && runs[2].at - runs[1].at >= 145);
      });

      it('takes an AbortError at close for the way to stop', async () => {
        const job = start(signal => sleep(1e6, null, { signal }), { singleMode });
        const errors = [];
        await job.on('error', error => errors.push(error)).ready();
        await job.close();
        assert.deepEqual(errors, []);
      });
    });
  }

  it('names what is wrong with its arguments', () => {
    assert.throws(() => cluster.whileLeader('job'), { code: 'BAD_ARGUMENT' });
    assert.throws(() => cluster.whileLeader('', () => {}), { message: /name of a job/ });
    assert.throws(() => start(() => {}, { port: 'x' }), { code: 'BAD_OPTION' });
  });

  it('moves at resign', async () => {
    const log = [];
    const first = start(logging(log, 'a'));
    await first.ready();
    await start(logging(log, 'b')).ready();
    assert.equal(await cluster.resign(first), true);
    assert.deepEqual(log, ['a starts', 'a stops', 'b starts']);
  });

  it('reports a task that ignores its signal, and gives way after maxWaitTime', async () => {
    const job = start(() => new Promise(() => {}), { maxWaitTime: 200 });
    await job.ready();
    const [[error]] = await Promise.all([once(job, 'error'), job.close()]);
    assert.equal(error.code, 'CLOSE_TIMEOUT');
  });

  it('runs in exactly one process through a pause and two crashes, and lets the last exit', async () => {
    let members = [group.spawn(), group.spawn(), group.spawn()];
    const join = (scope, port) =>
      (scope.job = scope.cluster.whileLeader('job', () => scope.tell('run'), { port })).ready();
    await Promise.all(members.map(member => member.run(join, group.port)));
    for (;;) {
      const runner = await until(() => members.find(member => member.told('run').length > 0));
      members = members.filter(member => member !== runner);
      if (members.length === 0) {
        await runner.run(({ job }) => job.close());
        return assert.equal(await runner.finish(), 0);
      }
      await Promise.all(members.map(member => member.run(({ job }) => job.ready())));
      runner.pause();
      await sleep(50);
      assert.deepEqual(
        [runner, ...members].map(member => member.told('run').length),
        [1, ...members.map(() => 0)],
      );
      await runner.kill();
    }
  });
});
