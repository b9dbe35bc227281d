const assert = require('node:assert/strict');
const { startNacos } = require('../fixtures/nacos/server');
const { bareEnv, install } = require('../support/install');
const { until } = require('../support/until');
const { Puppet } = require('./puppet');

describe('nacos-config 2.6.3 on the packed build', () => {
  const [dataId, group] = ['shop.properties', 'DEFAULT_GROUP'];
  const clients = [];
  let project, nacos, leader, follower;

  async function startClient(server) {
    const client = new Puppet(require.resolve('../fixtures/nacos/client'), {
      args: [server.address],
      cwd: project,
      env: bareEnv(project),
    });
    clients.push(client);
    await client.call('ready');
    return client;
  }

  const hears = (client, value) => until(async () => (await client.call('state')).values.at(-1) === value, value);
  const publish = (client, value) => client.call('invoke', 'publishSingle', dataId, group, value);

  before(async function () {
    this.timeout(180000);
    project = await install('nacos-app', { 'nacos-config': '2.6.3' });
    nacos = await startNacos();
    leader = await startClient(nacos);
    follower = await startClient(nacos);
  });

  after(async () => {
    await Promise.all(clients.map(client => client.kill()));
    nacos?.close();
  });

  it('reads, writes and removes configuration from a follower', async () => {
    assert.equal((await leader.call('state')).leads, true);
    assert.equal((await follower.call('state')).leads, false);
    assert.equal(await publish(follower, 'greeting=你好'), true);
    assert.equal(nacos.configs.get(`${group}/${dataId}`), 'greeting=你好');
    assert.equal(await follower.call('invoke', 'getConfig', dataId, group), 'greeting=你好');
    assert.equal(await follower.call('invoke', 'remove', dataId, group), true);
    assert.equal(await follower.call('invoke', 'getConfig', dataId, group), null);
  });

  it('serves the subscribers of both processes with one long poll', async () => {
    await publish(leader, 'v=1');
    for (const client of [leader, follower]) {
      await client.call('subscribe', { dataId, group });
      await hears(client, 'v=1');
    }
    await publish(follower, 'v=2');
    for (const client of [leader, follower]) await hears(client, 'v=2');
    await until(() => nacos.polls.size > 0);
    assert.equal(nacos.polls.size, 1);
    assert.deepEqual((await follower.call('state')).values, ['v=1', 'v=2']);
  });

  // nacos-config names its channel after `endpoint`, so these two clients have the same name.
  it('keeps a client of another server apart', async () => {
    const other = await startNacos();
    try {
      other.configs.set(`${group}/${dataId}`, 'from the other server');
      const stranger = await startClient(other);
      assert.equal(await stranger.call('invoke', 'getConfig', dataId, group), 'from the other server');
      assert.equal(await stranger.close(), 0);
    } finally {
      other.close();
    }
  });

  it('fails over: the follower polls, and hears a change that the dead leader never saw', async () => {
    nacos.configs.set(`${group}/${dataId}`, 'v=3');
    await leader.kill();
    await hears(follower, 'v=3');
    await publish(follower, 'v=4');
    await hears(follower, 'v=4');
    assert.deepEqual(await follower.call('state'), { leads: true, errors: [], values: ['v=1', 'v=2', 'v=3', 'v=4'] });
    await until(() => nacos.polls.size > 0);
    assert.equal(nacos.polls.size, 1);
  });

  it('lets a restarted process follow the new leader, and exit once closed', async () => {
    const restarted = await startClient(nacos);
    await restarted.call('subscribe', { dataId, group });
    await hears(restarted, 'v=4');
    assert.deepEqual(await restarted.call('state'), { leads: false, errors: [], values: ['v=4'] });
    assert.equal(await restarted.close(), 0);
  });
});
