const assert = require('node:assert/strict');
const { once } = require('node:events');
const fs = require('node:fs');
const path = require('node:path');
const { inspect } = require('node:util');
const { KINDS, certificates, scratchFolder } = require('../support/brokers');
const { freePort } = require('../support/ports');
const { until } = require('../support/until');
const { caughtUp, range, record, startRelay, useBuses } = require('./helpers');

describe('bus brokers', () => {
  const { broker, defer, open, worker } = useBuses();

  /** Each broker's own driver, as another program would use it. `clients` is the broker's count, less this one. */
  const FOREIGN = {
    async redis({ port }) {
      const client = await require('@redis/client')
        .createClient({ socket: { host: '127.0.0.1', port } })
        .connect();
      defer(() => client.destroy());
      const send = (...args) => client.sendCommand(args);
      return {
        send,
        publish: text => send('PUBLISH', 'shop:a/b', text),
        clients: async () => (await client.clientList()).length - 1,
      };
    },
    async nats({ port, monitor }) {
      const client = await require('@nats-io/transport-node').connect({ servers: `127.0.0.1:${port}` });
      defer(() => client.close());
      return {
        publish: text => (client.publish('shop.a.b', text), client.flush()),
        clients: async () => (await (await fetch(`http://127.0.0.1:${monitor}/connz`)).json()).num_connections - 1,
      };
    },
    async mqtt({ port }) {
      const client = await require('mqtt').connectAsync({ host: '127.0.0.1', port });
      defer(() => client.endAsync(true));
      return {
        publish: (text, retain) => client.publishAsync('shop/a/b', text, { qos: 1, retain }),
        async clients() {
          // The count is published when it changes, so the first one that is not retained includes this client.
          const fresh = new Promise(resolve =>
            client.on('message', (_, count, { retain }) => retain || resolve(count)),
          );
          await client.subscribeAsync('$SYS/broker/clients/connected');
          return (await fresh) - 1;
        },
      };
    },
    async postgres({ port }) {
      const client = new (require('pg').Client)({ host: '127.0.0.1', port, user: 'postgres' });
      await client.connect();
      defer(() => client.end());
      const count = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'";
      return {
        publish: (text, channel = 'a-b') => client.query('SELECT pg_notify($1, $2)', [channel, text]),
        clients: async () => (await client.query(count)).rows[0].count - 1,
      };
    },
  };

  for (const kind of KINDS) {
    describe(kind, () => {
      it('sees one client for 8 workers, and sends it a message once', async function () {
        const monitor = await freePort();
        const settings = { nats: [`http: 127.0.0.1:${monitor}`], mqtt: ['sys_interval 1'] }[kind];
        const server = Object.assign(await broker(this, kind, { settings }), { monitor });
        const relay = await startRelay(server.port);
        defer(relay.close);
        const port = await freePort();
        const workers = await Promise.all(range(8).map(() => worker(server.busUrl({ port: relay.port }), { port })));
        const patterns = kind === 'postgres' ? ['a/+', 'a/#', '#'] : ['a/b', 'a/+', 'a/#'];
        for (const [n, each] of workers.entries()) await each.subscribe(patterns[n % 3]);
        assert.equal(await (await FOREIGN[kind](server)).clients(), 1);

        await (await open(server.busUrl())).publish('a/b', 'needle');
        await until(() => workers.every(({ events }) => events.length === 1));
        await workers[0].subscribe('another');
        assert.equal(
          Buffer.concat(relay.received)
            .toString()
            .match(/needle/g).length,
          1,
        );
      });

      it('exchanges messages with ipc-pubsub', async function () {
        const server = await broker(this, kind);
        const ours = await open(server.busUrl());
        const theirs = new (require('ipc-pubsub'))(server.busUrl());
        await theirs.open();
        defer(() => theirs.close());
        const topics = ['orders/new', 'my-shop/100%', 'заказы/新'];
        const [weGot, theyGot] = [[], []];
        for (const topic of topics) {
          // Its NATS driver reads a subject's bytes as Latin-1.
          const read = name => (kind === 'nats' ? Buffer.from(name, 'latin1').toString() : name);
          await theirs.subscribe(topic, (value, name) => theyGot.push([read(name), value]));
          await ours.subscribe(topic, (value, name) => weGot.push([name, value]));
        }
        // Its subscribe does not wait for the broker, but is in place once a later one hears something.
        let isListening = false;
        await theirs.subscribe('ready', () => (isListening = true));
        await until(() => ours.publish('ready', 'yet?').then(() => isListening));

        // On NATS it can carry only strings.
        const values = ['hi', '12', 'é "q"', ...(kind === 'nats' ? [] : [12, { a: [true] }, { a: [true] }])];
        const expected = topics.flatMap(topic => values.map(value => [topic, value]));
        for (const publisher of [ours, theirs]) {
          await Promise.all(expected.map(([topic, value]) => publisher.publish(topic, value)));
          await until(() => weGot.length >= expected.length && theyGot.length >= expected.length);
          await caughtUp(ours);
          assert.deepEqual([weGot.splice(0), theyGot.splice(0)], [expected, expected]);
        }
        if (kind !== 'nats') return;
        await ours.publish('orders/new', { id: 1 });
        assert.deepEqual(await until(() => theyGot[0]), ['orders/new', '{"id":1}']);
      });

      it('takes a foreign payload that is not JSON as a string', async function () {
        const server = await broker(this, kind);
        const [bus, foreign] = [await open(server.busUrl()), await FOREIGN[kind](server)];
        if (kind === 'mqtt') await foreign.publish('"retained"', true);
        const got = await record(bus, 'a/b');
        if (kind === 'postgres') for (const text of ['end', '7 x', '']) await foreign.publish(text, 'cluster-baton/1');
        for (const text of ['{oops', '', '[1]']) await foreign.publish(text);
        await bus.publish('a/b', 'ours');
        await caughtUp(bus);
        assert.deepEqual(
          got.map(([, value]) => value),
          ['{oops', '', kind === 'nats' ? '[1]' : [1], 'ours'],
        );
      });

      it('refuses a wrong password or certificate, and never shows the password', async function () {
        const { ca, client, misnamed, stranger } = certificates();
        const server = await broker(this, kind, { user: 'alice', password: 'hunter2', tls: misnamed });
        const logged = [];
        const log = (...args) => logged.push(args);
        const logger = { info: log, warn: log, error: log };
        const attempts = [
          [{ query: { ...client } }, /certificate/],
          [{ query: { ...client, ca: stranger.crt } }, /certificate/],
          [{ query: { ...client, ca: ca.crt } }, /does not match certificate/],
          [{ query: { ...client, ca: `${ca.crt}.absent` } }, /ENOENT/],
          [
            { query: { ...client, verify: false }, password: 'hunter2x' },
            /WRONGPASS|Authorization|authorized|authentication/,
          ],
          [{ query: { verify: false } }, /cannot reach/],
        ];
        for (const [changes, message] of attempts) {
          const opening = open(server.busUrl(changes), { logger });
          await assert.rejects(opening, { code: 'BROKER_UNAVAILABLE', message });
          await opening.catch(log);
        }
        log(await open(server.busUrl({ query: { ...client, verify: false } }), { logger }));
        assert.doesNotMatch(inspect(logged, { depth: 9, showHidden: true }), /hunter2/);
      });
    });
  }

  const LIMITS = {
    nats: [{ settings: ['max_payload: 5000'] }, /max_payload is 5000 bytes/],
    mqtt: [{ settings: ['max_packet_size 5000'] }, /packet size is 5000 bytes/],
    postgres: [{}, /limit is 7999 bytes/],
  };
  for (const [kind, [options, message]] of Object.entries(LIMITS)) {
    it(`${kind}: refuses a message past its size limit, and sends the rest of the batch`, async function () {
      const bus = await open((await broker(this, kind, options)).busUrl());
      const got = await record(bus, 'a');
      const lengths = range(60).map(n => (kind === 'postgres' ? 7960 : 4945) + n);
      const outcomes = await Promise.allSettled([...lengths, 1].map(length => bus.publish('a', ['x'.repeat(length)])));
      await caughtUp(bus);
      const refused = outcomes.filter(({ reason }) => reason);
      assert.ok(refused.length > 0 && refused.length < 60);
      for (const { reason } of refused)
        assert.throws(() => assert.fail(reason), { code: 'MESSAGE_TOO_LARGE', message });
      assert.deepEqual(
        got.map(([, [text]]) => text.length),
        [...lengths.slice(0, -refused.length), 1],
      );
    });
  }

  const RIGHTS = {
    redis: ['--user', 'default', 'on', 'nopass', '+@all', 'resetchannels', '&shop:open', '&shop:nobody/publishes/here'],
    nats: [
      'authorization { users: [{ user: u, password: pw, permissions: ',
      '{ publish: "shop.open", subscribe: ["shop.open", "shop.nobody.>"] } }] }',
      'no_auth_user: u',
    ],
  };
  for (const [kind, settings] of Object.entries(RIGHTS)) {
    it(`${kind}: reports what its access rules deny, and carries on`, async function () {
      const bus = await open((await broker(this, kind, { settings })).busUrl());
      const denied = { code: 'BROKER_REFUSED', message: /permission|can't publish/i };
      const [got] = await Promise.all([
        record(bus, 'open'),
        assert.rejects(bus.subscribe('#'), denied),
        assert.rejects(bus.publish('secret', 1), denied),
        bus.publish('open', 2),
      ]);
      await assert.rejects(bus.subscribe('#'), denied);
      assert.deepEqual([got, bus.events], [[['open', 2]], []]);
    });
  }

  it('redis: ends a subscription whose right is taken away', async function () {
    const server = await broker(this, 'redis');
    const bus = await open(server.busUrl());
    const loop = (await bus.subscribe('a'))[Symbol.asyncIterator]();
    const admin = await FOREIGN.redis(server);
    const [[error]] = await Promise.all([
      once(bus, 'error'),
      assert.rejects(loop.next(), { code: 'BROKER_REFUSED' }),
      admin.send('ACL', 'SETUSER', 'default', 'resetchannels'),
    ]);
    assert.equal(error.code, 'BROKER_REFUSED');
  });

  it('redis: drops a subscription at the broker when its last worker dies', async function () {
    const server = await broker(this, 'redis');
    const port = await freePort();
    await open(server.busUrl(), { port });
    const [member, admin] = [await worker(server.busUrl(), { port }), await FOREIGN.redis(server)];
    await member.subscribe('a/b');
    assert.equal(await admin.publish('1'), 1);
    await member.kill();
    await until(async () => (await admin.publish('1')) === 0);
  });

  it('redis: takes the placeholder user of an ipc-pubsub URL, but not of a plain one', async function () {
    const server = await broker(this, 'redis', { settings: ['--requirepass', 'hunter2'] });
    await open(server.busUrl({ user: 'xxx', password: 'hunter2' }));
    await open(server.busUrl({ scheme: 'redis', path: '', password: 'hunter2' }));
    await assert.rejects(
      open(server.busUrl({ scheme: 'redis', path: '', user: 'xxx', password: 'hunter2' })),
      /WRONGPASS/,
    );
  });

  it('redis: hides a password that the server echoes', async function () {
    const server = await broker(this, 'redis', { settings: ['--rename-command', 'HELLO', ''] });
    await assert.rejects(open(server.busUrl({ password: 'hunter2' })), error => {
      assert.match(error.message, /unknown command.*\*\*\*/);
      return !inspect(error).includes('hunter2');
    });
  });

  it('redis: publishes for a user who may not run scripts', async function () {
    const settings = ['--user', 'default', 'on', 'nopass', '+@all', '-@scripting', 'resetchannels', '&shop:open'];
    const bus = await open((await broker(this, 'redis', { settings })).busUrl());
    const got = await record(bus, 'open');
    await Promise.all([assert.rejects(bus.publish('secret', 1), { code: 'BROKER_REFUSED' }), bus.publish('open', 2)]);
    assert.deepEqual(await until(() => got[0]), ['open', 2]);
  });

  it('nats: sends no password to a server without the TLS that was asked for', async function () {
    const server = await broker(this, 'nats', { user: 'alice', password: 'hunter2' });
    await assert.rejects(open(server.busUrl({ query: { tls: true } })), /does not support 'tls'/);
  });

  it('nats: takes a token', async function () {
    const server = await broker(this, 'nats', { settings: ['authorization { token: hunter2 }'] });
    await open(server.busUrl({ user: 'hunter2' }));
    await assert.rejects(open(server.busUrl({ user: 'other' })), /Authorization/);
  });

  it('mqtt: reports what its access rules and payload limit would drop', async function () {
    const rules = path.join(scratchFolder('acl'), 'rules');
    fs.writeFileSync(rules, 'topic shop/open\n');
    const server = await broker(this, 'mqtt', { settings: [`acl_file ${rules}`, 'message_size_limit 100'] });
    const bus = await open(server.busUrl());
    const got = await record(bus, '#');
    for (const n of range(2)) {
      await Promise.all([
        assert.rejects(bus.publish('secret', n), { code: 'BROKER_REFUSED', message: /not authorized/i }),
        bus.publish('open', n),
      ]);
    }
    await assert.rejects(bus.publish('open', 'x'.repeat(200)), { code: 'BROKER_LOST', message: /message_size_limit/ });
    await bus.publish('open', 2);
    await caughtUp(bus);
    assert.deepEqual([got.map(([, n]) => n), bus.events], [range(3), [{ reason: 'broker' }]]);
  });

  it('mqtt: refuses the names that the broker keeps for itself', async function () {
    const bus = await open((await broker(this, 'mqtt')).busUrl({ path: '' }));
    await assert.rejects(bus.publish('$SYS/x', 1), { code: 'BROKER_REFUSED' });
    await assert.rejects(bus.subscribe('$share/group/x'), { code: 'BROKER_REFUSED' });
  });
});
