const assert = require('node:assert/strict');
const { once } = require('node:events');
const { setTimeout: sleep } = require('node:timers/promises');
const { KINDS } = require('../support/brokers');
const { freePort } = require('../support/ports');
const { until } = require('../support/until');
const { caughtUp, range, record, startRelay, useBuses } = require('./helpers');

/** Publishes 0, 1, 2… with a few in flight, until `stop()`, which resolves to the error (or undefined) of each. */
function stream(bus) {
  const outcomes = [];
  let isRunning = true;
  const running = (async () => {
    while (isRunning) {
      for (const _ of range(5)) outcomes.push(bus.publish('n', outcomes.length).catch(error => error));
      await Promise.all([outcomes.at(-15), sleep(1)]);
    }
  })();
  return { stop: () => ((isRunning = false), running.then(() => Promise.all(outcomes))) };
}

/** Subscribes to a stream, and resolves to the array of its numbers, with the gaps in their places. */
async function follow(bus) {
  await bus.subscribe('n', n => bus.events.push(n));
  return bus.events;
}

/** Nothing twice or out of order, and each accepted message that is missing is announced before the next one. */
function assertAccountedFor(events, outcomes) {
  let next = 0;
  let isExcused = false;
  for (const event of events) {
    if (typeof event !== 'number') isExcused = true;
    else {
      assert.ok(event >= next, `${event} came after ${next - 1}`);
      assert.ok(isExcused || outcomes.slice(next, event).every(Boolean), `${next} to ${event - 1} vanished`);
      [next, isExcused] = [event + 1, false];
    }
  }
  assert.equal(next, outcomes.length);
}

const gapsOf = events => events.filter(event => event.reason).map(gap => gap.reason);
const flowing = (events, gaps) => until(() => gapsOf(events).length >= gaps && typeof events.at(-1) === 'number');

describe('bus faults', () => {
  const { broker, defer, open, worker } = useBuses();

  for (const kind of KINDS) {
    describe(kind, () => {
      it('is killed and restarted under traffic', async function () {
        const server = await broker(this, kind);
        const port = await freePort();
        const buses = [await open(server.busUrl(), { port }), await open(server.busUrl(), { port })];
        buses.push(await open(server.busUrl()));
        const followers = await Promise.all(buses.map(follow));
        const traffic = stream(buses[1]);
        await flowing(followers[2], 0);

        const [[error]] = await Promise.all([once(buses[1], 'disconnect'), server.stop()]);
        assert.equal(error.code, 'BROKER_LOST');
        const meanwhile = [record(buses[0], 'held/#'), ...range(3).map(n => buses[0].publish('held', n))];
        await server.start();
        const [held] = await Promise.all(meanwhile);
        for (const events of followers) await flowing(events, 1);

        const outcomes = await traffic.stop();
        await Promise.all(buses.map(caughtUp));
        assert.deepEqual(
          held,
          range(3).map(n => ['held', n]),
        );
        for (const outcome of outcomes) if (outcome) assert.equal(outcome.code, 'BROKER_LOST');
        for (const events of followers) {
          assert.deepEqual(gapsOf(events), ['broker']);
          assertAccountedFor(events, outcomes);
        }
      });

      it('stops answering, and is found out by pings', async function () {
        const server = await broker(this, kind);
        const relay = await startRelay(server.port);
        defer(relay.close);
        const bus = await open(server.busUrl({ port: relay.port }), { pingInterval: 100 });
        const got = await record(bus, 'a');
        relay.isFrozen = true;
        await assert.rejects(bus.publish('a', 'lost'), { code: 'BROKER_LOST', message: /no answer in 300 ms/ });
        // The next attempt meets silence too, and must leave no socket behind.
        await until(() => relay.sockets.size === 0);
        await until(() => relay.sockets.size === 1);
        const [silent] = relay.sockets;
        relay.isFrozen = false;
        await bus.publish('a', 'kept');
        await caughtUp(bus);
        assert.deepEqual([got, bus.events], [[['a', 'kept']], [{ reason: 'broker' }]]);
        await until(() => silent.destroyed, 'the silent socket to close', 2000);
      });
    });
  }

  it('rejects what has waited out the timeout, and never sends it later', async function () {
    const server = await broker(this, 'redis');
    const bus = await open(server.busUrl(), { timeout: 400 });
    const got = await record(bus, '#');
    await Promise.all([once(bus, 'disconnect'), server.stop()]);
    await Promise.all([
      assert.rejects(bus.publish('a', 1), {
        code: 'BROKER_UNAVAILABLE',
        message: /not published in 400 ms.*ECONNREFUSED/,
      }),
      assert.rejects(bus.subscribe('b'), { code: 'BROKER_UNAVAILABLE' }),
      assert.rejects(open(server.busUrl()), { code: 'BROKER_UNAVAILABLE', message: /127\.0\.0\.1.*ECONNREFUSED/ }),
    ]);
    await Promise.all([once(bus, 'gap'), server.start()]);
    await bus.publish('a', 2);
    await caughtUp(bus);
    assert.deepEqual(got, [['a', 2]]);
  });

  it('closes during an outage without waiting it out, and rejects what was waiting', async function () {
    const server = await broker(this, 'redis');
    const bus = await open(server.busUrl(), { timeout: 600000 });
    await Promise.all([once(bus, 'disconnect'), server.stop()]);
    await Promise.all([assert.rejects(bus.publish('a', 1), { code: 'CLOSED', message: /not published/ }), bus.close()]);
  });

  it('outlives a leader that dies during an outage', async function () {
    const server = await broker(this, 'nats');
    const port = await freePort();
    const leader = await worker(server.busUrl(), { port });
    const bus = await open(server.busUrl(), { port });
    const got = await record(bus, 'a');
    await Promise.all([once(bus, 'disconnect'), server.stop()]);
    await leader.kill();
    await sleep(100);
    await Promise.all([bus.publish('a', 1), server.start()]);
    await caughtUp(bus);
    assert.deepEqual([got, bus.events], [[['a', 1]], [{ reason: 'leader' }]]);
  });

  for (const kind of ['mpm', ...KINDS]) {
    it(`${kind}: carries on when the leader is killed, and when the next one closes`, async function () {
      const url = kind === 'mpm' ? 'mpm:shop' : (await broker(this, kind)).busUrl();
      const port = await freePort();
      const first = await worker(url, { port });
      const second = await worker(url, { port });
      const buses = [await open(url, { port, isLeader: false }), await open(url, { port, isLeader: false })];
      const followers = await Promise.all(buses.map(follow));
      const traffic = stream(buses[0]);
      await flowing(followers[1], 0);

      await first.kill();
      for (const events of followers) await flowing(events, 1);
      await open(url, { port });
      await second.close();
      for (const events of followers) await flowing(events, 2);
      // A closed bus holds nothing that keeps its process alive.
      second.child.disconnect();
      await second.exited;

      const outcomes = await traffic.stop();
      await Promise.all(buses.map(caughtUp));
      const failures = outcomes.filter(Boolean);
      assert.ok(failures.length <= 20 && failures.every(error => error.code === 'LEADER_LOST'), failures[0]);
      for (const events of followers) {
        assert.deepEqual(gapsOf(events), ['leader', 'leader']);
        assertAccountedFor(events, outcomes);
      }
    });
  }

  it('mpm: joins workers that come and go, with no primary', async () => {
    const options = { scope: `bus-test-${process.pid}` };
    const join = async () => {
      const member = await worker('mpm:shop', options);
      await member.subscribe('hello/+');
      return member;
    };
    const [first, second] = [await join(), await join()];
    await first.publish('hello/1', 1);
    await until(() => second.events.length === 1);
    await first.kill();
    await until(() => second.events.length === 2);
    const third = await join();
    await third.publish('hello/3', 3);
    await until(() => second.events.length === 3 && third.events.length === 1);
    assert.deepEqual(second.events, [['hello/1', 1], { reason: 'leader' }, ['hello/3', 3]]);
    assert.deepEqual(third.events, [['hello/3', 3]]);
  });

  it('mpm: slows a publisher to the speed of a busy worker, which loses nothing', async () => {
    const port = await freePort();
    const bus = await open('mpm:shop', { port });
    const busy = await worker('mpm:shop', { port });
    await busy.subscribe('big');
    for (const _ of range(200)) await bus.publish('big', 'x'.repeat(2 ** 18));
    await until(() => busy.events.length === 200 || gapsOf(busy.events).length > 0);
    assert.deepEqual(gapsOf(busy.events), []);
  });

  it('mpm: skips a stopped worker without holding up the rest, and tells it', async () => {
    const port = await freePort();
    const bus = await open('mpm:shop', { port });
    const stopped = await worker('mpm:shop', { port });
    await stopped.subscribe('big');
    stopped.child.kill('SIGSTOP');
    for (const _ of range(40)) await bus.publish('big', 'x'.repeat(2 ** 20));
    stopped.child.kill('SIGCONT');
    await until(() => gapsOf(stopped.events).length > 0);
    await bus.publish('big', 'last');
    await until(() => stopped.events.at(-1)[1] === 'last');
    assert.deepEqual(gapsOf(stopped.events), ['slow']);
    assert.ok(stopped.events.length < 40);
  });
});
