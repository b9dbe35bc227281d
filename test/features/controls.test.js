const assert = require('node:assert/strict');
const { once } = require('node:events');
const cluster = require('cluster-baton');
const { connect, Upstream } = require('../fixtures/features/upstream.js');
const { until } = require('../support/until.js');
const { failOver, inEveryRole, noted, useGroup } = require('./group.js');

function record(client) {
  const events = [];
  for (const name of ['leader', 'lost', 'stall', 'gap'])
    client.on(`cluster:${name}`, info => events.push([name, info]));
  return events;
}

describe('status', () => {
  const group = useGroup();

  inEveryRole(role => {
    it('shows the channel as its leader sees it', async () => {
      const client = await group.clientAs(role);
      client.subscribe('config', () => {});
      const held = client.hold('a');
      const follower = {
        pid: process.pid,
        subscriptions: 1,
        callsInFlight: 1,
        queuedBytes: 0,
        stalled: false,
        stalls: 0,
      };
      assert.deepEqual(await cluster.status(client), {
        role,
        channel: 'Upstream',
        port: group.port,
        leaderPid: (group.leader ?? process).pid,
        state: 'ready',
        followers: role === 'follower' ? [follower] : [],
        subscriptions: 1,
        callsInFlight: 1,
        calls: 1,
      });
      await Promise.all([held, client.open('a'), client.close()]);
      assert.equal((await cluster.status(client)).role, 'closed');
    });
  });

  it('answers at once without a leader, and follows a failover', async () => {
    const client = group.own(connect({ port: group.port, isLeader: false }));
    const { role, state, leaderPid } = await cluster.status(client);
    assert.deepEqual([role, state, leaderPid], ['electing', undefined, undefined]);
    const [first, second] = [await group.child(), await group.child()];
    await client.ready();
    first.pause();
    const asked = cluster.status(client);
    await failOver(first, client);
    assert.equal((await asked).leaderPid, second.pid);
  });

  it('takes an APIClientBase, as resign does', async () => {
    class Api extends cluster.APIClientBase {
      get DataClient() {
        return Upstream;
      }
      get clusterOptions() {
        return { port: group.port };
      }
    }
    const first = group.own(new Api());
    await first.ready();
    await group.own(new Api()).ready();
    assert.equal(await cluster.resign(first), true);
    assert.equal((await cluster.status(first)).role, 'follower');
    await assert.rejects(cluster.status({}), { code: 'BAD_ARGUMENT' });
  });
});

describe('resign', () => {
  const group = useGroup();

  inEveryRole(role => {
    it('does nothing with nobody to hand over to', async () => {
      const client = await group.clientAs(role);
      if (role === 'leader') await group.client({ isLeader: false });
      const events = record(client);
      assert.equal(await cluster.resign(client), false);
      assert.deepEqual([(await cluster.status(client)).role, events], [role, []]);
    });
  });

  it('does nothing on a pinned leader', async () => {
    const client = await group.client({ isLeader: true });
    await group.client();
    assert.equal(await cluster.resign(client), false);
  });

  it('goes back and forth between busy processes without failing a call', async () => {
    const members = [await group.child(), await group.child()];
    for (const member of members) {
      await member.run(scope => {
        const work = async () => {
          let done = 0;
          for (; !scope.stop; done++) {
            if ((await scope.client.echo(done)) !== done) throw new Error('a wrong answer');
            await new Promise(setImmediate);
          }
          return done;
        };
        scope.work = Promise.all(Array.from({ length: 20 }, work));
      });
    }
    for (let turn = 0; turn < 6; turn++) {
      const twice = ({ cluster, client }) => Promise.all([cluster.resign(client), cluster.resign(client)]);
      assert.equal((await members[turn % 2].run(twice))[0], true);
    }
    for (const member of members)
      assert.ok((await member.run(scope => Object.assign(scope, { stop: true }).work)).every(Boolean));
  });

  it('leads again if the follower dies before taking over', async () => {
    const client = await group.client();
    const follower = await group.child();
    follower.pause();
    const resigned = cluster.resign(client);
    await follower.kill();
    assert.equal(await resigned, false);
    assert.equal(client.isClusterClientLeader, true);
  });
});

describe('cluster: events', () => {
  const group = useGroup();

  inEveryRole(role => {
    it('announce the first leader once, and nothing at close', async () => {
      const leader = role === 'follower' ? await group.child() : process;
      const client = group.own(connect({ port: group.port, singleMode: role === 'single' }));
      const events = record(client);
      await client.announce('cluster:leader', 'from the real client');
      await client.close();
      assert.deepEqual(events, [['leader', { pid: leader.pid, self: role !== 'follower' }]]);
    });
  });

  it('tell a crash from a handover', async () => {
    const client = await group.clientAs('follower');
    const events = record(client);
    await failOver(group.leader, client);
    const next = await group.child();
    await cluster.resign(client);
    await Promise.all([once(client, 'cluster:leader'), next.run(({ client }) => client.close())]);
    assert.deepEqual(events, [
      ['lost', { pid: group.leader.pid, graceful: false }],
      ['leader', { pid: process.pid, self: true }],
      ['lost', { pid: process.pid, graceful: true }],
      ['leader', { pid: next.pid, self: false }],
      ['lost', { pid: next.pid, graceful: true }],
      ['leader', { pid: process.pid, self: true }],
    ]);
  });

  for (const role of ['leader', 'follower']) {
    it(`report a paused peer to a ${role}, and keep it`, async () => {
      const client = await group.clientAs(role, { heartbeatInterval: 50 });
      const peer = group.leader ?? (await group.child());
      peer.pause();
      assert.deepEqual(await once(client, 'cluster:stall'), [{ pid: peer.pid, ms: 100 }]);
      peer.resume();
      const { leaderPid, followers } = await cluster.status(client);
      assert.deepEqual([leaderPid, followers.length], [(group.leader ?? process).pid, 1]);
    });
  }

  it('report a gap to a reader that fell behind, whose mirror then has the latest value', async () => {
    const client = await group.client({ maxQueueSize: 1024 });
    const reader = await group.child();
    await reader.run(async scope => {
      scope.client.on('cluster:gap', info => scope.tell('gap', info));
      scope.view = await scope.cluster.mirror(scope.client, 'config');
    });
    await noted(client, 'subscribe config');
    reader.pause();
    await client.push('config', 'x'.repeat(1 << 20), 40);
    await client.push('config', 'latest');
    assert.ok((await cluster.status(client)).followers[0].queuedBytes > 0);
    reader.resume();
    assert.deepEqual(await reader.heard('gap'), { pid: process.pid });
    await until(() => reader.run(({ view }) => view.value === 'latest'));
  });
});
