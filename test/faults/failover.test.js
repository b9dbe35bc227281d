const assert = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const { until } = require('../support/until');
const { failure, range, useWorld } = require('./world');

const LEADER = { isLeader: true };
const FOLLOWER = { isLeader: false };

describe('a leader that is killed', () => {
  const world = useWorld();

  it('is replaced by exactly one follower, which the others then use', async () => {
    const [leader, ...followers] = await world.group({}, {}, {}, {});
    await leader.kill();
    for (const follower of followers) {
      assert.deepEqual(await follower.heard('cluster:lost'), { pid: leader.pid, graceful: false });
    }
    const pids = await Promise.all(followers.map(follower => follower.call('pid')));
    assert.equal(new Set(pids).size, 1);
    assert.deepEqual(
      world.journal('open').map(({ pid }) => pid),
      [leader.pid, pids[0]],
    );
    for (const follower of followers) assert.deepEqual(follower.told('error'), []);
  });

  it('leaves unsent calls waiting, to complete in order', async () => {
    const [leader, follower] = await world.group(LEADER, { ...FOLLOWER, responseTimeout: 1000 });
    await leader.kill();
    await follower.heard('cluster:lost');
    const results = follower.run(
      ({ client }, ids) => Promise.all(ids.map(id => (id % 2 ? client.work(id) : (client.fire(id), id)))),
      range(200),
    );
    await world.group(LEADER);
    assert.deepEqual(await results, range(200));
    assert.deepEqual(
      world.journal('work', 'fire').map(({ value }) => value),
      range(200),
    );
  });

  it('fails a call that has waited maxWaitTime, and no old error lingers once a leader is back', async () => {
    const [leader, follower] = await world.group(LEADER, { ...FOLLOWER, maxWaitTime: 400 });
    const next = world.spawn();
    await leader.kill();
    await follower.heard('cluster:lost');
    await assert.rejects(follower.call('work', 'late'), {
      code: 'NO_LEADER',
      message: `[ClusterClient] leader does not be active in 400ms on port:${world.port}`,
      channel: 'Upstream',
      port: world.port,
    });
    await assert.rejects(follower.ready(), { code: 'NO_LEADER' });
    await next.join(LEADER);
    await follower.heard('cluster:leader', ({ pid }) => pid === next.pid);
    await follower.ready();
    assert.equal(await follower.call('pid'), next.pid);
    assert.deepEqual(world.noted('work'), []);
  });

  it('is looked for several times in 100 ms by a pinned follower, however long it has been away', async () => {
    const [follower] = await world.spawnMany(1);
    const gaps = await follower.run(async ({ create, sleep, require }) => {
      const { Socket } = require('node:net');
      const { connect } = Socket.prototype;
      const times = [];
      Socket.prototype.connect = function (...args) {
        times.push(performance.now());
        return connect.apply(this, args);
      };
      create({ isLeader: false, maxWaitTime: 50 });
      await sleep(1000);
      return times.slice(1).map((time, index) => time - times[index]);
    });
    // The shortest of the last gaps shows the period, whatever the load on the machine.
    const period = Math.min(...gaps.slice(-5));
    assert.ok(period > 10 && period < 50, `it dials every ${period} ms`);
  });

  it('rejects calls in flight at once, saying that they may have run, and never runs them again', async () => {
    const [leader, follower] = await world.group({}, { responseTimeout: 60000 });
    const inFlight = failure(follower.call('gated', 1));
    await world.untilNoted('gated');
    await leader.kill();
    const { name, code, message, channel, pid, port, method } = await inFlight;
    assert.deepEqual(
      { name, code, channel, pid, port, method },
      {
        name: 'SocketCloseError',
        code: 'LEADER_LOST',
        channel: 'Upstream',
        pid: leader.pid,
        port: world.port,
        method: 'gated',
      },
    );
    assert.match(message, /may have run/);
    assert.equal(await follower.call('pid'), follower.pid);
    assert.deepEqual(world.noted('gated'), [1]);
  });

  it('has its idempotent calls run again by the next', async () => {
    const options = { delegates: { gated: ['invoke', { idempotent: true }] } };
    const [leader, follower] = await world.group(options, options);
    const inFlight = follower.call('gated', 1);
    await world.untilNoted('gated');
    await leader.kill();
    await world.untilNoted('gated', 2);
    await follower.openGate();
    assert.equal(await inFlight, 1);
  });
});

describe('a leader that closes', () => {
  const world = useWorld();

  it('drains, closes its real client, and only then lets another be built', async () => {
    const [leader, follower] = await world.group({}, {});
    await leader.behave({ closeTime: 100 });
    const running = [follower.call('gated', 'theirs'), leader.call('gated', 'own')];
    await world.untilNoted('gated', 2);
    const closing = leader.close();
    await until(async () => (await leader.report()).state === 'closing');
    const late = follower.call('work', 'late');
    await leader.openGate();
    assert.deepEqual(await Promise.all([...running, late, closing]), ['theirs', 'own', 'late', undefined]);
    assert.deepEqual(
      world.journal('open', 'close', 'work').map(({ what, pid }) => [what, pid]),
      [
        ['open', leader.pid],
        ['close', leader.pid],
        ['open', follower.pid],
        ['work', follower.pid],
      ],
    );
    assert.deepEqual(follower.told('cluster:lost'), [{ pid: leader.pid, graceful: true }]);
    assert.equal(await leader.finish(), 0);
  });

  it('fails no call, and runs none twice, in a rolling restart under load', async () => {
    const peers = await world.spawnMany(8);
    const load = async ({ create, cluster, sleep }, name) => {
      const client = create();
      await client.ready();
      let count = 0;
      let isStopping = false;
      const lane = async () => {
        while (!isStopping) {
          client.fire(`${name} ${count++}`);
          await client.work(`${name} ${count++}`, 2);
        }
      };
      const lanes = Promise.all([lane(), lane(), lane(), lane()]);
      globalThis.stop = async () => {
        isStopping = true;
        await Promise.all([lanes, cluster.close(client)]);
        return count;
      };
      await sleep(20);
    };
    const running = peers.slice(0, 4);
    for (const peer of running) await peer.run(load, peer.pid);
    let made = 0;
    for (const next of [...peers.slice(4), null, null, null, null]) {
      const leaderPid = await running[0].call('pid');
      const [leader] = running.splice(
        running.findIndex(({ pid }) => pid === leaderPid),
        1,
      );
      made += await leader.run(() => globalThis.stop());
      if (next) await next.run(load, next.pid).then(() => running.push(next));
    }
    const ran = world.journal('work', 'fire').map(({ value }) => value);
    assert.deepEqual([ran.length, new Set(ran).size], [made, made]);
    assert.deepEqual(
      peers.flatMap(peer => peer.told('error')),
      [],
    );
  });

  /** Every call that the follower made must have succeeded and run once, in order. */
  async function assertLossless(follower, results, count) {
    assert.deepEqual(await results, range(count));
    await follower.call('pid');
    assert.deepEqual([world.noted('work'), world.noted('fire')], [range(count), range(count)]);
    assert.deepEqual(follower.told('error'), []);
  }

  for (const [size, bytes] of Object.entries({ small: 0, large: 100_000 })) {
    it(`loses none of the ${size} calls of a follower that is busy all through`, async () => {
      const [leader, follower] = await world.group({}, {});
      const results = follower.run(({ client, block, note, require }, bytes) => {
        const padding = Buffer.alloc(bytes);
        const calls = [];
        const burst = () => {
          for (let i = 0; i < 100; i++) {
            client.fire(calls.length);
            calls.push(client.work(calls.length, 0, padding));
          }
        };
        burst();
        note('busy');
        while (!require('node:fs').readFileSync(process.env.JOURNAL, 'utf8').includes('"gone"')) block(5);
        burst();
        block(20);
        burst();
        return Promise.all(calls);
      }, bytes);
      await world.untilNoted('busy');
      await leader.close();
      await leader.run(({ note }) => note('gone'));
      await assertLossless(follower, results, 300);
    });
  }

  it('loses none of the calls of a follower that is paused all through, for longer than their timeout', async () => {
    const [leader, follower] = await world.group({}, { responseTimeout: 400 });
    const results = follower.run(async ({ client }) => {
      const call = id => (client.fire(id), client.work(id, 30));
      const calls = [call(0), call(1)];
      await new Promise(setImmediate);
      process.kill(process.pid, 'SIGSTOP');
      return Promise.all([...calls, call(2), call(3)]);
    });
    await world.untilNoted('work', 2);
    await leader.close();
    await leader.finish();
    await sleep(300);
    follower.resume();
    await assertLossless(follower, results, 4);
  });

  // The smaller replies all fit in the kernel's buffers, and the larger do not.
  for (const size of [5e5, 4e6]) {
    it(`loses none of the ${size}-byte replies that it owes a paused follower`, async () => {
      const [leader, follower] = await world.group({ responseTimeout: 300 }, { responseTimeout: 10000 });
      const results = follower.run(async ({ client }, size) => {
        const calls = [0, 1, 2].map(id => client.bytes(size, id));
        await new Promise(process.nextTick);
        process.kill(process.pid, 'SIGSTOP');
        return (await Promise.all([...calls, client.bytes(size, 3)])).map(({ length }) => length);
      }, size);
      await world.untilNoted('bytes', 3);
      const closing = leader.close();
      await world.untilNoted('close');
      await sleep(600);
      follower.resume();
      assert.deepEqual(await results, [size, size, size, size]);
      await closing;
      assert.deepEqual(world.noted('bytes'), range(4));
    });
  }

  it('drains for as long as the longest deadline of the calls in flight', async () => {
    const options = { responseTimeout: 100, delegates: { work: ['invoke', { timeout: 10000 }] } };
    const [leader, follower] = await world.group(options, options);
    const slow = follower.call('work', 'slow', 400);
    await world.untilNoted('work');
    await leader.close();
    assert.equal(await slow, 'slow');
  });

  it('drains calls with no deadline for responseTimeout, then rejects them as in a crash', async () => {
    const [leader] = await world.group({ responseTimeout: 200 });
    const stuck = failure(leader.call('gated'));
    await world.untilNoted('gated');
    await leader.close();
    const { name, code } = await stuck;
    assert.deepEqual([name, code], ['SocketCloseError', 'LEADER_LOST']);
    assert.equal(await leader.finish(), 0);
  });

  it('frees the port even if its real client fails to close', async () => {
    const [leader, follower] = await world.group({}, {});
    await leader.run(({ reals }) => void (reals[0].close = () => Promise.reject(new Error('stuck'))));
    await leader.close();
    assert.equal((await leader.heard('error')).message, 'stuck');
    assert.equal(await follower.call('pid'), follower.pid);
  });
});

describe('a real client that does not start', () => {
  const world = useWorld();
  const UPSTREAM_ERROR = { code: 'EUPSTREAM', message: 'no route to upstream' };

  for (const start of ['fail', 'throw']) {
    it(`is reported by an elected leader, which gives way (${start})`, async () => {
      const [broken, sound] = await world.spawnMany(2);
      await broken.behave({ start });
      await assert.rejects(broken.join(), UPSTREAM_ERROR);
      await sound.create();
      await broken.heard('cluster:leader', ({ pid }) => pid === sound.pid);
      await broken.ready();
      assert.equal(await broken.call('pid'), sound.pid);
    });
  }

  for (const [mode, options] of Object.entries({ elected: {}, single: { singleMode: true }, alone: { port: 0 } })) {
    it(`is tried again with backoff until it starts (${mode})`, async () => {
      const [peer] = await world.spawnMany(1);
      await peer.behave({ start: 'fail' });
      const began = performance.now();
      await assert.rejects(peer.join(options), UPSTREAM_ERROR);
      await world.untilNoted('open', 3);
      assert.ok(performance.now() - began > 400);
      await peer.behave({ start: 'ready' });
      await peer.heard('cluster:leader');
      assert.equal(await peer.call('pid'), peer.pid);
    });
  }

  it('is reported to followers by a pinned leader, which stays', async () => {
    const [leader, follower, rival] = await world.spawnMany(3);
    await leader.behave({ start: 'fail' });
    await follower.create(FOLLOWER);
    const waiting = assert.rejects(follower.call('pid'), UPSTREAM_ERROR);
    await assert.rejects(leader.join(LEADER), UPSTREAM_ERROR);
    await waiting;
    await assert.rejects(follower.ready(), UPSTREAM_ERROR);
    await assert.rejects(rival.join(), UPSTREAM_ERROR);
    assert.equal(world.noted('open').length, 1);
  });

  it('is said to be up but not ready when it is merely slow, and serves once it is', async () => {
    const peers = await world.spawnMany(2);
    const [leader, follower] = peers;
    await leader.behave({ start: 'hang' });
    const expected = {
      code: 'LEADER_NOT_READY',
      message: `[ClusterClient] leader on port:${world.port} is up, but its real client is not ready`,
      pid: leader.pid,
    };
    for (const peer of peers) {
      await peer.create({ maxWaitTime: 300 });
      await Promise.all([assert.rejects(peer.ready(), expected), assert.rejects(peer.call('pid'), expected)]);
    }
    await leader.run(({ reals }) => void reals[0].ready(true));
    await follower.heard('cluster:leader');
    assert.equal(await follower.call('pid'), leader.pid);
  });
});

describe('a real client that emits close', () => {
  const world = useWorld();

  it('only emits an event', async () => {
    const peers = await world.group({}, {});
    const [leader, follower] = peers;
    for (const peer of peers) await peer.run(({ client, tell }) => void client.on('close', why => tell('close', why)));
    await follower.call('pid');
    await leader.run(({ reals }) => void reals[0].emit('close', 'reconnecting'));
    for (const peer of peers) {
      assert.equal(await peer.heard('close'), 'reconnecting');
      assert.equal(await peer.call('pid'), leader.pid);
      assert.deepEqual(peer.told('cluster:lost'), []);
    }
    assert.equal(world.journal('open', 'close').length, 1);
  });
});

describe('a busy or paused peer', () => {
  const world = useWorld();
  const BEATING = { heartbeatInterval: 100 };

  for (const role of ['follower', 'leader']) {
    it(`stays connected as a ${role}, and is reported once with its pid`, async () => {
      const [leader, follower] = await world.group(BEATING, BEATING);
      const [sleeper, watcher] = role === 'leader' ? [leader, follower] : [follower, leader];
      sleeper.pause();
      assert.deepEqual(await watcher.heard('cluster:stall'), { pid: sleeper.pid, ms: 200 });
      await sleep(500);
      assert.equal(watcher.told('cluster:stall').length, 1);
      assert.equal(watcher.told('log').length, 1);
      assert.match(watcher.told('log')[0], new RegExp(`pid ${sleeper.pid} `));
      sleeper.resume();
      assert.equal(await follower.call('pid'), leader.pid);
      assert.deepEqual(sleeper.told('cluster:stall'), []);
      for (const peer of [leader, follower])
        assert.deepEqual([peer.told('error'), peer.told('cluster:lost')], [[], []]);
    });
  }

  it('keeps the lead while paused: calls time out, and nobody builds a second real client', async () => {
    const [leader, follower] = await world.group({}, { responseTimeout: 200 });
    const newcomer = world.spawn();
    leader.pause();
    const error = await failure(follower.call('pid'));
    assert.deepEqual([error.name, error.code, error.pid], ['ResponseTimeoutError', 'RESPONSE_TIMEOUT', leader.pid]);
    assert.ok(error.message.startsWith(`Server no response in 200ms, address#127.0.0.1:${world.port}`));
    await assert.rejects(newcomer.join({ connectTimeout: 200 }), { code: 'HANDSHAKE_TIMEOUT' });
    leader.resume();
    await newcomer.heard('cluster:leader', ({ pid }) => pid === leader.pid);
    assert.equal(world.noted('open').length, 1);
  });

  it('discounts its own pause, and ignores the wall clock', async () => {
    const [, follower] = await world.group(BEATING, { ...BEATING, responseTimeout: 300 });
    const result = await follower.run(async ({ client, block }) => {
      const { now } = Date;
      const call = client.work('slow', 600);
      await new Promise(setImmediate);
      Date.now = () => now() + 1e9;
      block(550);
      return call;
    });
    assert.equal(result, 'slow');
    assert.deepEqual(follower.told('cluster:stall'), []);
  });

  it('is not reported with isCheckHeartbeat: false', async () => {
    const [leader, follower] = await world.group({ ...BEATING, isCheckHeartbeat: false }, BEATING);
    follower.pause();
    await until(async () => (await leader.report()).followers[0].stalled);
    assert.deepEqual([leader.told('cluster:stall'), leader.told('log')], [[], []]);
  });
});
