const assert = require('node:assert/strict');
const { once } = require('node:events');
const cluster = require('cluster-baton');
const { freePort } = require('../support/ports');

class Plain {
  async get() {
    return 1;
  }
  subscribe() {}
}

function withEnv(variables, work) {
  Object.assign(process.env, variables);
  try {
    return work();
  } finally {
    for (const name of Object.keys(variables)) delete process.env[name];
  }
}

describe('cluster()', () => {
  let clients;
  const keep = client => (clients.push(client), client);
  beforeEach(() => void (clients = []));
  afterEach(() => Promise.all(clients.map(cluster.close)));

  it('gives the same things to require and to import', async () => {
    const { default: imported, cluster: named, ...rest } = await import('cluster-baton');
    assert.equal(imported, cluster);
    assert.equal(named, cluster);
    assert.deepEqual(rest, { ...cluster });
  });

  it('names a bad option, and never shows a secret', () => {
    const bad = {
      port: 70000,
      maxWaitTime: -1,
      isLeader: 'maybe',
      logger: {},
      transcode: 1,
      formatKey: 'id',
      name: '',
    };
    for (const [key, value] of Object.entries(bad)) {
      assert.throws(() => cluster(Plain, { [key]: value }), {
        code: 'BAD_OPTION',
        message: new RegExp(`option ${key} must`),
      });
    }
    assert.throws(
      () => cluster(Plain, { secret: 123456 }),
      ({ message }) => !message.includes('123456'),
    );
    assert.throws(() => withEnv({ NODE_CLUSTER_CLIENT_PORT: 'abc' }, () => cluster(Plain)), /NODE_CLUSTER_CLIENT_PORT/);
    assert.throws(() => cluster(Plain).delegate('get', 'invok'), /choose one of invoke/);
    assert.throws(() => cluster(undefined), { code: 'BAD_ARGUMENT' });
  });

  it('reads the environment as people type it', async () => {
    const port = await freePort();
    const variables = {
      NODE_CLUSTER_CLIENT_PORT: ` ${port}\r`,
      NODE_CLUSTER_CLIENT_CONNECT_TIMEOUT: '77',
      NODE_CLUSTER_CLIENT_SINGLE_MODE: '1',
      CLUSTER_BATON_ALLOW_UNAUTHENTICATED: 'TRUE',
    };
    const { options } = keep(withEnv(variables, () => cluster(Plain, { port: undefined, name: null }).create()));
    assert.deepEqual(
      [options.name, options.port, options.connectTimeout, options.singleMode, options.allowUnauthenticated],
      ['Plain', port, 77, true, true],
    );
  });

  it('throws from create for a call that the class lacks, but not for unSubscribe or close', () => {
    for (const kind of ['invoke', 'invokeOneway']) {
      const builder = cluster(Plain, { port: 0 }).delegate('nope', kind);
      assert.throws(() => builder.create(), { message: '[ClusterClient] api: nope not implement in client' });
    }
    keep(cluster(Plain, { port: 0 }).delegate('off', 'unSubscribe').delegate('stop', 'close').create());
  });

  it('delegates nothing by itself without autoGenerate', () => {
    const client = keep(cluster(Plain, { port: 0, autoGenerate: false }).create());
    assert.throws(() => client.get(), { code: 'NOT_DELEGATED' });
    assert.throws(() => client.subscribe('k', () => {}), { code: 'NOT_DELEGATED' });
  });

  it('lets create be replaced, as egg does', async () => {
    const builder = cluster(Plain, { port: 0 });
    const { create } = builder;
    builder.create = (...args) => keep(create.apply(builder, args));
    assert.equal(await builder.delegate('get').create().get(), 1);
  });

  it('builds a real client for each client on port 0, and one for all in single mode', async () => {
    let open = 0;
    class Counted {
      constructor() {
        open++;
      }
      *end() {
        open -= yield Promise.resolve(1);
      }
    }
    for (const [options, expected] of [
      [{ port: 0 }, [2, 1, 0]],
      [{ singleMode: true }, [1, 1, 0]],
    ]) {
      const pair = [1, 2].map(() => cluster(Counted, options).delegate('end', 'close').create());
      await Promise.all(pair.map(client => client.ready()));
      const counts = [open];
      for (const client of pair) counts.push(await client.end().then(() => open));
      assert.deepEqual(counts, expected);
    }
  });

  it('keeps a real subscription and its value where the real client cannot unsubscribe', async () => {
    let subscriptions = 0;
    class Sticky {
      subscribe(_reg, listener) {
        listener(++subscriptions);
      }
    }
    const client = keep(cluster(Sticky, { port: 0 }).create());
    assert.equal(await new Promise(resolve => client.subscribe('k', resolve)), 1);
    client.unSubscribe('k');
    assert.equal(await new Promise(resolve => client.subscribe('k', resolve)), 1);
  });

  it('waits for a ready of any style', async () => {
    const later = (real, done) => setTimeout(() => done(void (real.isUp = true)), 5);
    const styles = [
      function (callback) {
        later(this, callback);
      },
      function () {
        return new Promise(resolve => later(this, resolve));
      },
      function* () {
        yield new Promise(resolve => later(this, resolve));
      },
    ];
    for (const ready of styles) {
      class Slow {
        async check() {
          return this.isUp;
        }
      }
      Slow.prototype.ready = ready;
      assert.equal(await keep(cluster(Slow, { port: 0 }).create()).check(), true);
    }
  });

  it('keeps the inherited names and messages of errors', async () => {
    class Silent {
      wait() {}
    }
    const port = await freePort();
    const make = options =>
      keep(
        cluster(Silent, { port, ...options })
          .delegate('wait')
          .create(),
      );
    const message = `[ClusterClient] leader does not be active in 60ms on port:${port}`;
    await assert.rejects(make({ isLeader: false, maxWaitTime: 60 }).ready(), { message });
    await make({ isLeader: true }).ready();
    await assert.rejects(make({ isLeader: true }).ready(), {
      message: `create "Silent" leader failed, the port:${port} is occupied by other`,
    });
    await assert.rejects(make({ responseTimeout: 50 }).wait(), {
      name: 'ResponseTimeoutError',
      message: new RegExp(`^Server no response in 50ms, address#127\\.0\\.0\\.1:${port}.*callback: false`),
    });
  });

  it('serves many channels on one port', async () => {
    const port = await freePort();
    class Named {
      constructor(name) {
        this.name = name;
      }
      async who() {
        return this.name;
      }
    }
    const names = Array.from({ length: 30 }, (_, i) => `channel ${i}`);
    const all = [true, false].flatMap(isLeader =>
      names.map(name => keep(cluster(Named, { port, name, isLeader }).create(name))),
    );
    assert.deepEqual(await Promise.all(all.map(client => client.who())), [...names, ...names]);
  });
});

describe('APIClientBase', () => {
  let closes, made;
  class DataClient extends require('node:events') {
    constructor(options) {
      super();
      made = options;
    }
    say(text, callback) {
      callback(null, this.emit('said', text, 2));
    }
    close() {
      closes++;
    }
  }
  class APIClient extends cluster.APIClientBase {
    get DataClient() {
      return DataClient;
    }
    get delegates() {
      return { say: 'invoke' };
    }
    get clusterOptions() {
      return { port: this.options.port, name: 'api', identity: 'one' };
    }
  }
  beforeEach(() => void (closes = 0));

  it('is ready with its client, re-emits its events, and closes once', async () => {
    const options = { port: await freePort() };
    const leader = new APIClient(options);
    await leader.ready();
    const follower = new APIClient(options);
    const [said] = await Promise.all([once(follower, 'said'), follower._client.say('hi'), follower.ready()]);
    assert.deepEqual([said, leader.isClusterClientLeader, follower.isClusterClientLeader], [['hi', 2], true, false]);
    assert.equal(made, options);
    await follower.close();
    await Promise.all([leader.close(), leader.close()]);
    assert.equal(closes, 1);
  });

  it('leaves readiness to initMethod', async () => {
    let finish;
    class Late extends APIClient {
      init() {
        return new Promise(resolve => (finish = resolve));
      }
    }
    const api = new Late({ port: 0, initMethod: 'init' });
    await api._client.say('hi');
    assert.equal(api.isReady, false);
    finish();
    await api.ready();
    await api.close();
  });

  it('builds with options.cluster, even the real cluster-client', async () => {
    const old = require('cluster-client');
    const api = new APIClient({ cluster: (Class, options) => old(Class, { ...options, singleMode: true }) });
    await api.ready();
    const [said] = await Promise.all([once(api, 'said'), api._client.say('hi')]);
    assert.deepEqual(said, ['hi', 2]);
    assert.throws(() => cluster.withOptions(api._client, {}), { code: 'BAD_ARGUMENT' });
    await api.close();
    assert.equal(closes, 1);
  });

  it('recovers from a ready error when a leader comes', async () => {
    const port = await freePort();
    const pinned = isLeader => (Class, options) =>
      cluster(Class, { ...options, isLeader, maxWaitTime: isLeader ? 30000 : 50 });
    const follower = new APIClient({ port, cluster: pinned(false) });
    await assert.rejects(follower.ready(), { code: 'NO_LEADER' });
    const leader = new APIClient({ port, cluster: pinned(true) });
    await once(follower, 'cluster:leader');
    await follower.ready();
    await follower.close();
    await leader.close();
  });
});
