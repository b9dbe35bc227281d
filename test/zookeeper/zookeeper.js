// npm run test:zookeeper. It needs java, and ZooKeeper's classes: Debian's, or those in ZOOKEEPER_CLASSPATH.
const assert = require('node:assert/strict');
const { once } = require('node:events');
const fs = require('node:fs');
const { createRequire } = require('node:module');
const path = require('node:path');
const { isDeepStrictEqual, promisify } = require('node:util');
const { Puppet } = require('../apps/puppet');
const { bareEnv, install, scratch } = require('../support/install');
const { freePort } = require('../support/ports');
const { startServer } = require('../support/servers');
const { until } = require('../support/until');

const DEBIAN_CLASSPATH = '/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar';

async function startZooKeeper() {
  const [folder, port] = [scratch('zookeeper'), await freePort()];
  const settings = {
    dataDir: folder,
    clientPortAddress: '127.0.0.1',
    clientPort: port,
    tickTime: 200,
    // A killed leader's ephemeral nodes last this long.
    maxSessionTimeout: 3000,
    'admin.enableServer': false,
  };
  const config = path.join(folder, 'zoo.cfg');
  fs.writeFileSync(
    config,
    Object.entries(settings)
      .map(([key, value]) => `${key}=${value}\n`)
      .join(''),
  );
  const classpath = process.env.ZOOKEEPER_CLASSPATH ?? DEBIAN_CLASSPATH;
  const args = ['-cp', classpath, 'org.apache.zookeeper.server.ZooKeeperServerMain', config];
  return Object.assign(await startServer('java', args, /Using checkIntervalMs/), { address: `127.0.0.1:${port}` });
}

describe('a real ZooKeeper, with the packed build as cluster-client', () => {
  const members = [];
  let project, server, observer;

  before(async () => {
    const pinned = { 'zookeeper-cluster-client': '3.1.1', 'sofa-rpc-node': '2.10.0' };
    project = await install('zookeeper-app', pinned);
    server = await startZooKeeper();
    // The observer reads the server directly, not through the code under test.
    observer = createRequire(path.join(project, 'package.json'))('node-zookeeper-client').createClient(server.address);
    observer.connect();
    await once(observer, 'connected');
  });

  afterEach(() => Promise.all(members.splice(0).map(member => member.kill())));

  after(async () => {
    if (observer) await Promise.all([once(observer, 'disconnected'), observer.close()]);
    await server?.stop();
  });

  /** Three processes, started in turn so that the first leads. */
  async function startMembers(kind) {
    const args = [kind, server.address, await freePort()];
    while (members.length < 3) {
      members.push(
        new Puppet(require.resolve('../fixtures/zookeeper/member'), { args, cwd: project, env: bareEnv(project) }),
      );
      await members.at(-1).call('ready');
    }
    return members;
  }

  /** Each child of `node` on the server, with the session that owns it. */
  async function owners(node) {
    const names = await promisify(observer.getChildren).call(observer, node);
    const stats = await Promise.all(names.map(name => promisify(observer.exists).call(observer, `${node}/${name}`)));
    return Object.fromEntries(
      names.map((name, i) => [decodeURIComponent(name), stats[i]?.ephemeralOwner.toString('hex')]),
    );
  }

  const sees = (member, list) =>
    until(async () => isDeepStrictEqual((await member.call('state')).latest, list), `the list [${list.join(', ')}]`);

  /** Kills the leader and resolves to its successor, once all survivors have reached it. */
  async function kill(leader, survivors) {
    await leader.kill();
    return until(async () => {
      const states = await Promise.all(survivors.map(member => member.call('state')));
      return survivors.find(member => states.every(state => state.leader === member.pid));
    }, 'a new leader');
  }

  it('zookeeper-cluster-client: three processes share a session, and the survivors share the next', async () => {
    const [leader, one, two] = await startMembers('zookeeper');
    const session = await leader.call('session');
    await one.call('mkdirp', '/services');
    await two.call('watch', '/services');
    assert.equal(await one.call('register', '/services/a', 'première'), '/services/a');
    await two.call('register', '/services/b', 'second');
    assert.deepEqual(await owners('/services'), { a: session, b: session });
    await sees(two, ['a', 'b']);
    assert.equal(await two.call('read', '/services/a'), 'première');

    await two.call('unRegister', '/services/b');
    await sees(two, ['a']);
    assert.deepEqual(await one.call('read', '/services/b'), { name: 'NO_NODE', code: -101 });

    await kill(leader, [one, two]);
    await one.call('register', '/services/c', 'third');
    assert.equal(await two.call('read', '/services/c'), 'third');
    const next = await one.call('session');
    assert.notEqual(next, session);
    assert.equal(await two.call('session'), next);
    // This package creates nodes by plain calls, so `a` ends with the dead leader's session.
    await until(async () => isDeepStrictEqual(await owners('/services'), { c: next }), 'the old session to expire');
    for (const member of [one, two]) {
      assert.deepEqual((await member.call('state')).errors, []);
      assert.equal(await member.close(), 0);
    }
  });

  it('sofa-rpc-node: live providers outlast the leader, and a withdrawn one stays gone', async () => {
    const interfaceName = 'com.example.Greeter';
    const providers = `/sofa-rpc/${interfaceName}/providers`;
    // Only names in the registry: nothing connects to them.
    const [kept, returned, withdrawn] = [1, 2, 3].map(n => `bolt://127.0.0.1:1220${n}`);
    const provider = url => ({ interfaceName, url });
    const [leader, ...survivors] = await startMembers('sofa');
    const [one, two] = survivors;
    for (const member of survivors) await member.call('watch', interfaceName);

    await one.call('register', provider(kept));
    await one.call('register', provider(withdrawn));
    await two.call('register', provider(returned));
    await sees(two, [kept, returned, withdrawn]);
    await one.call('unRegister', provider(withdrawn));
    await two.call('unRegister', provider(returned));
    await sees(two, [kept]);
    await two.call('register', provider(returned));
    await sees(one, [kept, returned]);

    const heard = (await two.call('state')).seen.length;
    const oldSession = (await owners(providers))[kept];
    const successor = await kill(leader, survivors);
    await until(async () => {
      const now = await owners(providers);
      return [kept, returned].every(url => now[url] && now[url] !== oldSession);
    }, 'the providers to move to the new session');
    // The dead leader's consumer node goes when its session expires. Whatever is listed after that was replayed.
    const consumers = `/sofa-rpc/${interfaceName}/consumers`;
    await until(async () => !Object.values(await owners(consumers)).includes(oldSession), 'the old session to expire');

    assert.deepEqual(Object.keys(await owners(providers)).sort(), [kept, returned]);
    for (const member of survivors) await sees(member, [kept, returned]);
    assert.ok(!(await two.call('state')).seen.slice(heard).flat().includes(withdrawn));
    for (const member of [...survivors.filter(other => other !== successor), successor]) {
      assert.deepEqual((await member.call('state')).errors, []);
      assert.equal(await member.close(), 0);
    }
    assert.deepEqual(await owners(providers), {});
  });
});
