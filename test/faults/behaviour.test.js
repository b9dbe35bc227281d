const assert = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const { until } = require('../support/until');
const { failure, range, useWorld } = require('./world');

describe('code that throws', () => {
  const world = useWorld();

  /** A leader and a follower of a class whose every method fails. */
  async function failingGroup() {
    const peers = await world.spawnMany(2);
    for (const peer of peers) {
      await peer.run(async ({ create }) => {
        const fail = message => {
          throw new Error(message);
        };
        class Failing {
          plain() {
            fail('plain');
          }
          async rejects() {
            fail('rejects');
          }
          *generator() {
            yield Promise.resolve();
            fail('generator');
          }
          callsBack(callback) {
            setImmediate(() => callback(new Error('callsBack')));
          }
          async nothing() {
            return Promise.reject();
          }
          fire(how) {
            return how === 'at once' ? fail(how) : Promise.reject(new Error(how));
          }
          subscribe({ key }) {
            return key === 'at once' ? fail(`subscribe ${key}`) : Promise.reject(new Error(`subscribe ${key}`));
          }
          publish() {
            fail('publish');
          }
          async pid() {
            return process.pid;
          }
        }
        await create({ delegates: { plain: [], callsBack: [] } }, Failing).ready();
      });
    }
    return peers;
  }

  it("rejects that call alone, and a follower's failure is no error on the leader", async () => {
    const peers = await failingGroup();
    for (const peer of peers) {
      for (const message of ['plain', 'rejects', 'generator', 'callsBack'])
        await assert.rejects(peer.call(message), { message });
      await assert.rejects(peer.call('nothing'), { code: 'METHOD_FAILED' });
      assert.equal(await peer.call('pid'), peers[0].pid);
    }
    assert.deepEqual(
      peers.flatMap(peer => peer.told('error')),
      [],
    );
  });

  it('is an error event for the caller alone, where there is no call to reject', async () => {
    const [leader, follower] = await failingGroup();
    const expected = ['at once', 'later', 'publish', 'subscribe at once', 'subscribe later'];
    for (const peer of [follower, leader]) {
      assert.deepEqual(peer.told('error'), []);
      for (const how of ['at once', 'later']) {
        await peer.call('fire', how);
        await peer.subscribe({ key: how });
      }
      await peer.call('publish', {});
      await until(() => peer.told('error').length >= expected.length);
      assert.equal(await leader.call('pid'), leader.pid);
    }
    for (const peer of [follower, leader])
      assert.deepEqual(
        peer
          .told('error')
          .map(({ message }) => message)
          .sort(),
        expected,
      );
  });

  it('in a listener leaves the other listeners running, and crashes nobody who has no error listener', async () => {
    const peers = await world.group({}, {});
    for (const peer of peers) {
      await peer.run(({ client, tell }) => {
        const listeners = [() => JSON.parse('{'), async () => JSON.parse('{'), value => tell('got', value)];
        for (const listener of listeners) {
          client.subscribe({ key: 'k' }, listener);
          client.on('news', listener);
        }
        return client.pid();
      });
    }
    const stir = value =>
      peers[0].run(({ reals: [real] }, value) => void (real.deliver('k', value), real.emit('news', -value)), value);
    await stir(1);
    for (const peer of peers) {
      await until(() => peer.told('error').length === 4);
      await peer.run(({ client }) => void client.removeAllListeners('error'));
    }
    await stir(2);
    for (const peer of peers) {
      await until(() => peer.told('log').length === 4);
      assert.deepEqual(new Set(peer.told('got')), new Set([1, -1, 2, -2]));
      assert.equal(await peer.call('pid'), peers[0].pid);
    }
  });
});

describe('arguments and values', () => {
  const world = useWorld();

  it('reach an async method exactly as they were passed', async () => {
    for (const peer of await world.group({}, {})) {
      for (const args of [[], [undefined], [1, undefined, null]])
        assert.deepEqual(await peer.call('args', ...args), args);
      const viaCallback = ({ client }) => new Promise(resolve => client.args('a', (...outcome) => resolve(outcome)));
      assert.deepEqual(await peer.run(viaCallback), [null, ['a']]);
      await assert.rejects(peer.call('publish', { id: 1 }, 'more'), { code: 'BAD_ARGUMENT', message: /'invoke'/ });
    }
    assert.deepEqual(world.noted('publish'), []);
  });

  it('cross between processes unchanged, and what cannot be sent fails only its own call', async () => {
    const [leader, follower] = await world.group({}, {});
    await follower.run(async ({ client, require }) => {
      const assert = require('node:assert/strict');
      const error = Object.assign(new TypeError('outer', { cause: new Error('inner') }), { code: 'E', status: 7 });
      const value = {
        collections: [new Map([[1, new Set([2n])]]), /a/gi, new Date(5), new Float64Array([1.5])],
        numbers: [1e21, -0, NaN],
        text: '\ud800',
        own: JSON.parse('{"__proto__":{"polluted":true}}'),
        bytes: Buffer.alloc(2 ** 20, 7),
        error,
      };
      value.self = value;
      const [bad, copy] = await Promise.allSettled([client.echo(Symbol('local')), client.echo(value)]);
      assert.equal(bad.reason.code, 'UNSENDABLE');
      assert.deepEqual(copy.value, value);
      assert.deepEqual([copy.value.error.stack, copy.value.error.cause.message], [error.stack, 'inner']);
      assert.deepEqual(
        await client.echo(
          new (class Point {
            x = 1;
            move = () => {};
          })(),
        ),
        { x: 1 },
      );
    });
    assert.equal(await leader.run(async ({ client, reals }) => (await client.echo(reals)) === reals), true);
  });
});

describe('a subscription', () => {
  const world = useWorld();
  const REG = { key: 'k', group: 'g' };
  const history = () => world.journal('subscribe', 'unSubscribe', 'unSubscribe of a stranger').map(({ what }) => what);

  it('is one upstream whatever the order of its keys, and ends with the last unsubscribe or death', async () => {
    const peers = await world.group({}, {}, {});
    const [leader, first, second] = peers;
    await leader.subscribe(REG);
    await first.subscribe({ group: 'g', key: 'k' });
    await second.subscribe(REG);
    for (const peer of peers) await peer.call('pid');
    await leader.call('push', 'k', 'old');
    for (const peer of peers) await peer.call('pid');
    assert.deepEqual(
      peers.map(peer => peer.told('push')),
      [['old'], ['old'], ['old']],
    );
    for (const peer of [leader, first]) await peer.call('unSubscribe', REG).then(() => peer.call('pid'));
    assert.deepEqual(history(), ['subscribe']);
    await second.kill();
    await world.untilNoted('unSubscribe');

    await first.subscribe(REG);
    await first.call('push', 'k', 'new');
    await first.call('unSubscribe', REG);
    await first.call('pid');
    assert.deepEqual(first.told('push'), ['old', 'new']);
    assert.deepEqual(history(), ['subscribe', 'unSubscribe', 'subscribe', 'unSubscribe']);
  });

  it('stays upstream, with its value, if the real client cannot unsubscribe', async () => {
    const [leader, follower] = await world.group({}, {});
    await leader.run(({ reals }) => void (reals[0].unSubscribe = undefined));
    await follower.subscribe(REG);
    await follower.call('unSubscribe', REG);
    await follower.call('push', 'k', 'meanwhile');
    await follower.subscribe(REG);
    await follower.call('pid');
    assert.deepEqual([follower.told('push'), history()], [['meanwhile'], ['subscribe']]);
  });

  it('is made again, once, by the next leader', async () => {
    const [leader, ...followers] = await world.group({}, {}, {});
    for (const follower of followers) await follower.subscribe(REG).then(() => follower.call('pid'));
    await leader.kill();
    for (const follower of followers) await follower.heard('cluster:lost').then(() => follower.call('pid'));
    await followers[0].call('push', 'k', 'after');
    for (const follower of followers) assert.equal(await follower.heard('push'), 'after');
    assert.deepEqual(history(), ['subscribe', 'subscribe']);
  });

  it('gives each push to exactly one listener with isBroadcast: false, and replays none', async () => {
    const peers = await world.group(...range(3).map(() => ({ isBroadcast: false })));
    for (const peer of [...peers, ...peers]) await peer.subscribe(REG).then(() => peer.call('pid'));
    for (const value of range(30)) await peers[1].call('push', 'k', value);
    for (const peer of peers) await peer.subscribe(REG).then(() => peer.call('pid'));
    assert.deepEqual(
      peers.flatMap(peer => peer.told('push')).sort((a, b) => a - b),
      range(30),
    );
  });

  it('times out only if it is still wanted, and is delivered all the same', async () => {
    const [, follower] = await world.group({}, { subscribeTimeout: 100 });
    await follower.run(({ client }) => {
      client.subscribe({ key: 'cancelled' }, () => {});
      client.unSubscribe({ key: 'cancelled' });
    });
    await follower.subscribe({ key: 'k' });
    await follower.heard('error');
    await follower.call('push', 'k', 'late');
    assert.deepEqual(follower.told('push'), ['late']);
    assert.equal(follower.told('error').length, 1);
    assert.ok(follower.told('error')[0].message.startsWith('subscribe timeout for {"key":"k"}'));
  });
});

describe('publications', () => {
  const world = useWorld();

  async function replayed(leader, follower) {
    await follower.call('pid');
    await leader.kill();
    await follower.heard('cluster:lost');
    await follower.call('pid');
    return world.noted('publish', follower);
  }

  it('are replayed as they were when published, in the order last published', async () => {
    const [leader, follower] = await world.group({}, {});
    await follower.run(({ client }) => {
      const reused = {};
      for (const state of ['up', 'down', 'up']) client.publish(Object.assign(reused, { state }));
      reused.state = 'changed afterwards';
    });
    assert.deepEqual(await replayed(leader, follower), [{ state: 'down' }, { state: 'up' }]);
  });

  it('stay withdrawn, by unPublish or by a method named after the publisher, which is still called', async () => {
    const [leader, follower] = await world.spawnMany(2);
    for (const peer of [leader, follower]) {
      await peer.run(async ({ create, note, Upstream }) => {
        class Registry extends Upstream {
          register(reg) {
            this.publish(reg);
          }
          async unRegister({ id }) {
            note('withdrawn', id);
          }
          async withdraw({ id }) {
            note('withdrawn', id);
          }
        }
        await create({ delegates: { register: ['publish'], withdraw: ['unPublish'] } }, Registry).ready();
      });
    }
    for (const id of range(3)) await follower.call('register', { id, zone: 'z' });
    await follower.call('unRegister', { zone: 'z', id: 0 });
    await follower.call('withdraw', { id: 2, zone: 'z' });
    assert.deepEqual(await replayed(leader, follower), [{ id: 1, zone: 'z' }]);
    assert.deepEqual(world.noted('withdrawn'), [0, 2]);
  });

  it('are replayed by a leader that resigned', async () => {
    const [leader, follower] = await world.group({}, {});
    await leader.call('publish', { id: 1 });
    assert.equal(await leader.run(({ cluster, client }) => cluster.resign(client)), true);
    await leader.call('pid');
    assert.deepEqual(world.noted('publish', follower), [{ id: 1 }]);
  });

  it('are kept up to the newest 20,000, with one warning past that', async () => {
    const [leader, follower] = await world.group({}, {});
    await follower.run(({ client }) => {
      for (let id = 0; id < 20_050; id++) client.publish(id);
    });
    assert.deepEqual(await replayed(leader, follower), range(20_050).slice(50));
    assert.equal(follower.told('log').length, 1);
  });
});

describe('a slow reader', () => {
  const world = useWorld();
  const MiB = 2 ** 20;
  const queuedFor = async (leader, { pid }) =>
    (await leader.report()).followers.find(one => one.pid === pid).queuedBytes;

  it('costs the leader 16 MiB and others nothing, then gets a gap, its replies and the latest values', async () => {
    const [leader, slow, quick] = await world.group({}, { responseTimeout: 20000 }, {});
    for (const peer of [slow, quick]) {
      await peer.run(({ client, tell }) => {
        for (const key of ['a', 'b']) client.subscribe({ key }, ({ serial }) => tell(key, serial));
        return client.pid();
      });
    }
    const owed = slow.call('gated', 'owed');
    await world.untilNoted('gated');
    const late = slow.run(({ client, block, note, require }) => {
      note('busy');
      while (!require('node:fs').readFileSync(process.env.JOURNAL, 'utf8').includes('"flooded"')) block(10);
      const call = client.work('late');
      process.nextTick(() => (note('sent'), process.kill(process.pid, 'SIGSTOP')));
      return call;
    });
    await world.untilNoted('busy');
    await quick.run(async ({ client, note }) => {
      for (let serial = 0; serial < 40; serial++) await client.push('a', { serial, bulk: Buffer.alloc(2 ** 20) });
      await client.push('b', { serial: 'only' });
      note('flooded');
    });
    await world.untilNoted('sent');
    await leader.openGate();
    const queued = await queuedFor(leader, slow);
    assert.ok(queued > 15 * MiB && queued < 18 * MiB, `${queued} bytes`);
    assert.deepEqual([quick.told('a'), quick.told('cluster:gap'), world.noted('work')], [range(40), [], []]);

    await until(() => (slow.resume(), slow.told('b').length > 0));
    assert.deepEqual([await owed, await late], ['owed', 'late']);
    assert.deepEqual(
      [slow.told('a').at(-1), slow.told('b'), slow.told('cluster:gap')],
      [39, ['only'], [{ pid: leader.pid }]],
    );
    assert.ok(slow.told('a').length < 40);
  });

  it('has no more calls started than its queue can answer', async () => {
    const [leader, slow] = await world.group({ maxQueueSize: MiB }, { responseTimeout: 20000 });
    const sizes = slow.run(async ({ client, block, note }) => {
      const calls = [];
      for (let id = 0; id < 40; id++) {
        calls.push(client.bytes(2 ** 20, id));
        await new Promise(process.nextTick);
        block(3);
      }
      note('sent');
      process.kill(process.pid, 'SIGSTOP');
      return (await Promise.all(calls)).map(({ length }) => length);
    });
    await world.untilNoted('sent');
    await until(async () => (await queuedFor(leader, slow)) > MiB);
    assert.ok(world.noted('bytes').length < 40);
    await until(() => (slow.resume(), world.noted('bytes').length === 40));
    assert.deepEqual(
      await sizes,
      range(40).map(() => MiB),
    );
  });

  it('is sent one message larger than its queue', async () => {
    const [, follower] = await world.group({ maxQueueSize: 1024 }, {});
    await follower.run(({ client, tell }) => client.subscribe({ key: 'k' }, ({ length }) => tell('size', length)));
    await follower.run(({ client }) => client.push('k', Buffer.alloc(8e6)));
    assert.deepEqual([follower.told('size'), follower.told('cluster:gap')], [[8e6], []]);
  });

  it('that leads makes a follower refuse calls past its backlog, and serves the rest in the end', async () => {
    const [leader, follower] = await world.group({}, { maxBacklogSize: 4 * MiB, responseTimeout: 20000 });
    leader.pause();
    const outcomes = follower.run(({ client, outcome, tell }) => {
      const calls = Array.from({ length: 10 }, (_, id) => outcome(client.work(id, 0, Buffer.alloc(1e6))));
      void calls.at(-1).then(({ error }) => tell('refused', error));
      return Promise.all(calls);
    });
    assert.match((await follower.heard('refused')).message, /not sent.*maxBacklogSize/);
    leader.resume();
    assert.deepEqual(
      (await outcomes).map(({ value, error }) => value ?? error.code),
      range(10).map(id => (id < 4 ? id : 'BACKLOG_FULL')),
    );
  });
});

describe('methods and events', () => {
  const world = useWorld();

  it("of any class are delegated with the inherited ones, except the client's own names", async () => {
    const peers = await world.spawnMany(2);
    for (const peer of peers) {
      const seen = await peer.run(async ({ create }) => {
        class Parent {
          async pid() {
            return process.pid;
          }
          async once() {
            return 'the real one';
          }
          async await() {
            return 'the real one';
          }
        }
        const client = create({}, class Plain extends Parent {});
        const awaited = client.await('local');
        client.once('other', () => {}).emit('local', 'its own');
        return [await client.pid(), await awaited];
      });
      assert.deepEqual(seen, [peers[0].pid, 'its own']);
    }
  });

  it('reach the followers that listen, with all arguments, from each leader in turn', async () => {
    const [first, second, follower] = await world.group({}, {}, { isLeader: false });
    await follower.run(({ client, tell }) => client.on('news', (...args) => tell('news', args)).pid());
    await first.run(
      ({ reals: [real] }) => void (real.emit('unheard', Symbol('unsendable')), real.emit('news', 1, 'a')),
    );
    await follower.heard('news');
    await first.kill();
    await follower.heard('cluster:lost');
    await follower.call('pid');
    await second.run(({ reals: [real] }) => void (real.emit('news', 2), real.emit('error', 'a string')));
    await follower.heard('error');
    assert.deepEqual([follower.told('news'), follower.told('error')], [[[1, 'a'], [2]], [{ message: 'a string' }]]);
  });

  it("reach a listener on an APIClientBase, and sdk-base's own error listener asks for nothing", async () => {
    const [leader] = await world.group({ isLeader: true });
    const follower = world.spawn();
    await follower.run(async ({ cluster, Upstream, tell }, port) => {
      class Api extends cluster.APIClientBase {
        get DataClient() {
          return Upstream;
        }
        get clusterOptions() {
          return { port };
        }
      }
      globalThis.api = new Api().on('news', value => tell('news', value));
      await globalThis.api._client.pid();
    }, world.port);
    await leader.run(({ reals: [real] }) => void (real.emit('error', new Error('upstream')), real.emit('news', 1)));
    assert.equal(await follower.heard('news'), 1);
    await follower.run(() => globalThis.api.close());
    assert.deepEqual([await follower.finish(), follower.output], [0, '']);
  });
});

describe('closing', () => {
  const world = useWorld();

  it('closes the real client once, however it is asked', async () => {
    const peer = world.spawn();
    await peer.run(async ({ cluster, Upstream }, port) => {
      class Api extends cluster.APIClientBase {
        get DataClient() {
          return Upstream;
        }
        get clusterOptions() {
          return { port };
        }
      }
      const api = new Api();
      await api.ready();
      await Promise.all([api.close(), api.close(), cluster.close(api), api._client.close()]);
      await api.close();
    }, world.port);
    assert.equal(world.noted('close').length, 1);
    assert.equal(await peer.finish(), 0);
  });

  const STATES = {
    'there is no leader': async () => ({ isLeader: false }),
    'the port is silent': () => world.squat(() => {}).then(() => ({})),
    'the holder lacks the channel': () => world.group({ name: 'other' }).then(() => ({ isLeader: false })),
    "the leader's real client is starting": async () => {
      const leader = world.spawn();
      await leader.behave({ start: 'hang' });
      await leader.create();
      await world.untilNoted('open');
    },
    'its own real client is starting': peer => peer.behave({ start: 'hang' }),
    'the grantee is paused': async () => (await world.group({ name: 'other' }, {}))[1].pause(),
  };
  for (const [state, arrange] of Object.entries(STATES)) {
    it(`does not wait while ${state}, and leaves no handle`, async () => {
      const peer = world.spawn();
      const LONG = 600_000;
      await peer.create({
        ...(await arrange(peer)),
        maxWaitTime: LONG,
        connectTimeout: LONG,
        responseTimeout: LONG,
        subscribeTimeout: LONG,
      });
      await peer.subscribe({ key: 'k' });
      const waiting = [failure(peer.ready()), failure(peer.call('pid'))];
      await sleep(50);
      await peer.close();
      assert.deepEqual(
        (await Promise.all(waiting)).map(({ code }) => code),
        ['CLOSED', 'CLOSED'],
      );
      assert.deepEqual([await peer.finish(), peer.told('error')], [0, []]);
    });
  }

  it('at any step of an election leaves the port and the channel free', async () => {
    const [holder, peer] = await world.spawnMany(2);
    const closeEarly = async ({ create, cluster }) => {
      for (let turns = 0; turns < 40; turns++) {
        const client = create();
        for (let turn = 0; turn < turns; turn++) await new Promise(setImmediate);
        await cluster.close(client);
      }
      return process.getActiveResourcesInfo().filter(name => /TCP|Timeout/.test(name));
    };
    assert.deepEqual(await peer.run(closeEarly), []);
    await holder.join({ name: 'other' });
    assert.deepEqual(await peer.run(closeEarly), []);
    assert.equal(await (await holder.join()).call('pid'), holder.pid);
    assert.deepEqual(await peer.run(closeEarly), []);
    assert.equal(world.noted('open', peer).length, world.noted('close', peer).length);
  });

  it('makes later calls reject, in every role, and 30 channels raise no warning and leave no listener', async () => {
    const peers = await world.spawnMany(2);
    const listeners = () => process.eventNames().map(name => [String(name), process.listenerCount(name)]);
    const before = await peers[0].run(listeners);
    for (const peer of peers) for (const index of range(30)) await peer.join({ name: `channel ${index}` });
    for (const peer of peers.toReversed()) {
      await peer.run(({ clients, cluster }) => Promise.all(Object.values(clients).map(cluster.close)));
      await assert.rejects(peer.call('pid'), { code: 'CLOSED', channel: 'channel 29', port: world.port });
      assert.deepEqual(await peer.run(listeners), before);
      assert.deepEqual([await peer.finish(), peer.told('warning'), peer.output], [0, [], '']);
    }
  });
});
