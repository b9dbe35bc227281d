const assert = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const { until } = require('../support/until');
const { failure, useWorld } = require('./world');

for (const library of ['cluster-client', 'cluster-client-2']) {
  describe(`cluster-client ${require(`${library}/package.json`).version}`, () => {
    const world = useWorld();
    const old = () => world.spawn({ library });
    const ours = () => world.spawn({ env: { CLUSTER_BATON_ALLOW_UNAUTHENTICATED: '1' } });

    /** Everything that a follower can do. `round` keeps its values apart from those of earlier leaders. */
    async function exercise(follower, leader, round) {
      // cluster-client fails the calls that it makes during a failover.
      await until(async () => (await follower.call('pid').catch(() => {})) === leader.pid);
      const value = { round, text: 'é😀', list: [1.5, null, true], bytes: Buffer.from('abc'), at: new Date(5) };
      assert.deepEqual(await follower.call('echo', value), value);
      assert.deepEqual(await follower.call('work', [round], 1), [round]);
      assert.equal(await follower.call('echo', undefined), undefined);
      assert.equal(await follower.call('server'), undefined);
      const { name, message, code, stack } = await failure(follower.call('fail', 'no such key'));
      assert.deepEqual([name, message, code], ['RangeError', 'no such key', 'EFAIL']);
      assert.match(stack, /upstream\.js/);
      await follower.call('fire', round);
      await until(() => world.noted('fire', leader).includes(round));
      await until(() => world.noted('subscribe', leader).length > 0 && world.noted('publish', leader).length > 0);
      assert.deepEqual(world.noted('subscribe', leader), [{ key: 'k', group: 'g' }]);
      assert.deepEqual(world.noted('publish', leader), [{ service: 's' }]);
      await follower.call('push', 'k', { round });
      await follower.heard('push', pushed => pushed.round === round);
    }

    for (const transcoded of [false, true]) {
      for (const role of ['follows', 'leads']) {
        const title = `${role} us through a failover to its own kind and back${transcoded ? ', with transcode' : ''}`;
        it(title, async () => {
          const [same, other] = role === 'follows' ? [old, ours] : [ours, old];
          const leaders = [other(), same(), other()];
          const follower = same();
          for (const [round, leader] of leaders.entries()) {
            await leader.join({ isLeader: true, transcoded });
            if (round === 0) {
              await follower.join({ isLeader: false, transcoded });
              await follower.subscribe({ key: 'k', group: 'g' });
              await follower.call('publish', { service: 's' });
            }
            await exercise(follower, leader, round);
            // The next has to be up first: a pinned cluster-client follower looks again only every 3 s.
            follower.pause();
            await leader.kill();
            void world.untilNoted('open', round + 2).then(
              () => follower.resume(),
              () => {},
            );
          }
        });
      }
    }

    for (const end of ['kill', 'close']) {
      it(`takes over from our elected leader (${end}), and hands back to ours`, async () => {
        const [first, second, last] = [ours(), old(), ours()];
        await first.join();
        await second.join();
        await second.subscribe({ key: 'k', group: 'g' });
        await second.call('publish', { service: 's' });
        await exercise(second, first, 0);
        await first[end]();
        await world.untilNoted('open', 1, second);
        await last.join();
        await last.subscribe({ key: 'k', group: 'g' });
        await exercise(last, second, 1);
        await last.call('publish', { service: 's' });
        await second[end]();
        await last.heard('cluster:lost');
        await exercise(last, last, 2);
        assert.deepEqual(
          last.told('error').filter(({ code }) => code !== 'LEADER_LOST'),
          [],
        );
      });
    }

    it('exchanges heartbeats with us in either role, and neither side complains', async () => {
      const [theirs, own] = [old(), ours()];
      const beating = { heartbeatInterval: 150 };
      await own.join({ ...beating, name: 'a' });
      await theirs.join({ ...beating, name: 'a' });
      await sleep(1000);
      assert.equal((await own.report()).followers.length, 1);
      await theirs.close();
      await own.close();
      await theirs.join({ ...beating, name: 'b' });
      await own.join({ ...beating, name: 'b' });
      await own.subscribe({ key: 'k', first: 1 });
      await sleep(1000);
      for (const peer of [theirs, own]) {
        assert.deepEqual(
          ['error', 'log', 'cluster:lost'].flatMap(name => peer.told(name)),
          [],
        );
      }
      theirs.pause();
      assert.equal((await own.heard('cluster:stall')).pid, undefined);
    });

    it('shares subscriptions with our clients, whatever the order of keys, and can unsubscribe', async () => {
      const [leader, follower] = [ours(), old()];
      await leader.join();
      await leader.subscribe({ key: 'k', first: 'cached' });
      await follower.join();
      await follower.subscribe({ first: 'cached', key: 'k' });
      assert.equal(await follower.heard('push'), 'cached');
      await leader.call('unSubscribe', { key: 'k', first: 'cached' });
      await follower.call('unSubscribe', { first: 'cached', key: 'k' });
      await world.untilNoted('unSubscribe');
      assert.equal(world.noted('subscribe').length, 1);
    });

    it('waits quietly for a channel that our holder does not have yet', async () => {
      const [holder, follower] = [ours(), old()];
      await holder.join({ name: 'a' });
      await follower.create({ name: 'b', isLeader: false });
      await sleep(200);
      await holder.join({ name: 'b' });
      assert.deepEqual([await follower.call('pid'), follower.told('error')], [holder.pid, []]);
    });

    it('reaches a channel of ours that was granted to another process', async () => {
      const [holder, grantee, follower] = [ours(), ours(), old()];
      await holder.join({ name: 'a' });
      await grantee.join({ name: 'b' });
      await follower.join({ name: 'b' });
      await follower.subscribe({ key: 'k', group: 'g' });
      await follower.call('publish', { service: 's' });
      await exercise(follower, grantee, 0);
      assert.equal(await follower.run(async ({ client }) => (await client.echo('x'.repeat(2e5))).length), 2e5);
      await holder.close();
      assert.equal(await holder.finish(), 0);
      await until(() => follower.run(({ client }) => client.isClusterClientLeader));
    });

    it('is told why our real client did not start, and tells us why its own did not', async () => {
      const [theirs, own] = [old(), ours()];
      for (const [leader, follower] of [
        [own, theirs],
        [theirs, own],
      ]) {
        await leader.behave({ start: 'fail' });
        await assert.rejects(leader.join({ isLeader: true }), { code: 'EUPSTREAM' });
        await assert.rejects(follower.join({ isLeader: false, connectTimeout: 1000 }), {
          message: /no route to upstream/,
        });
        await follower.close();
        await leader.close();
      }
    });

    it('runs on our leader only what that delegated', async () => {
      const [leader, follower] = [ours(), old()];
      await leader.join({ delegates: { bytes: ['stream'] } });
      await follower.join({ delegates: { _private: [] } });
      await assert.rejects(follower.call('_private'), { code: 'NOT_DELEGATED', message: /_private/ });
      await assert.rejects(follower.call('bytes', 1), { code: 'NOT_DELEGATED', message: /bytes/ });
      assert.deepEqual(world.noted('private'), []);
    });

    it('as a leader serves our cancellation, mirrors and status, and streams are refused clearly', async () => {
      const [leader, follower] = [old(), ours()];
      await leader.join();
      await follower.join({ delegates: { bytes: ['stream'] } });
      const stream = ({ client }) => client.bytes(1).next();
      await assert.rejects(follower.run(stream), { code: 'OLD_PEER', message: /no streams/, port: world.port });
      const { role, leaderPid } = await follower.report();
      assert.deepEqual([role, leaderPid], ['follower', undefined]);
      const seen = await follower.run(async ({ cluster, client, outcome }) => [
        (await outcome(cluster.withOptions(client, { signal: AbortSignal.timeout(20) }).gated(1))).error.code,
        (await outcome(cluster.withOptions(client, { timeout: 20 }).gated(2))).error.code,
        (await cluster.mirror(client, { key: 'k', first: 'mirrored' })).value,
        await cluster.resign(client),
      ]);
      assert.deepEqual(seen, ['ABORTED', 'RESPONSE_TIMEOUT', 'mirrored', false]);
      await leader.openGate();
      assert.equal(await follower.call('pid'), leader.pid);
      await follower.close();
      assert.deepEqual([await follower.finish(), follower.told('error')], [0, []]);
    });

    it('gets what its format makes of a value, with one warning, and a cycle fails its own call alone', async () => {
      const [theirs, own] = [old(), ours()];
      await theirs.join();
      await own.join();
      const cyclic = ({ client }) => {
        const value = {};
        return client.echo((value.self = value));
      };
      await assert.rejects(own.run(cyclic), { code: 'UNSENDABLE' });
      assert.deepEqual(await own.call('echo', [{ routes: new Map([[1, 2]]) }]), [{ routes: {} }]);
      assert.equal(await own.call('echo', 1n), null);
      assert.equal(own.told('log').length, 1);
      assert.match(own.told('log')[0], /a Map was sent/);
      assert.equal(await own.call('pid'), theirs.pid);
    });

    it('is reported, and not dialled in a tight loop, when it keeps pushing more than maxMessageSize', async () => {
      const [leader, follower] = [old(), ours()];
      await leader.join();
      await leader.subscribe({ key: 'k' });
      await leader.run(({ client }) => client.push('k', 'x'.repeat(500_000)));
      await follower.join({ maxMessageSize: 1024 });
      const began = performance.now();
      await follower.subscribe({ key: 'k' });
      const { code, port, cause } = await follower.heard('error');
      assert.deepEqual([code, port], ['BAD_PACKET', world.port]);
      assert.match(cause.message, /limit/);
      await until(() => follower.told('cluster:lost').length >= 3);
      assert.ok(performance.now() - began >= 140);
    });

    it('is named as the cause when only one side has transcode', async () => {
      await old().join({ transcoded: true });
      await assert.rejects(ours().join(), { code: 'BAD_OPTION', message: /transcode/ });
    });

    it('is refused as a follower without allowUnauthenticated, with one log line', async () => {
      const [leader, follower] = [world.spawn(), old()];
      await leader.join();
      await follower.create();
      await follower.call('fire', 'refused');
      assert.match(await leader.heard('log'), /cluster-client.*allowUnauthenticated/);
      await old().create();
      await sleep(500);
      assert.deepEqual(
        [leader.told('log').length, leader.told('error'), (await leader.report()).followers],
        [1, [], []],
      );
      assert.deepEqual([world.noted('fire'), world.noted('open').length], [[], 1]);
      // It reports each time that it is hung up on, and dials again at once.
      assert.deepEqual(follower.told('error'), []);
      await leader.close();
      assert.equal(await leader.finish(), 0);
    });

    it('is refused as a leader without allowUnauthenticated, with one log line, and replaced when it goes', async () => {
      const [leader, follower] = [old(), world.spawn()];
      await leader.join();
      await assert.rejects(follower.join(), { code: 'OLD_PEER', port: world.port, message: /allowUnauthenticated/ });
      await sleep(350);
      await leader.kill();
      await follower.heard('cluster:leader');
      assert.equal(follower.told('log').length, 1);
    });
  });
}
