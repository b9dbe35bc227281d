const assert = require('node:assert/strict');
const fc = require('fast-check');
const { KINDS, certificates, needBroker, startBroker } = require('../support/brokers');
const { freePort } = require('../support/ports');
const { caughtUp, matches, range, record, startRelay, useBuses } = require('./helpers');

/** `backEnd.url` is known by the time a test runs. On a broker, `far` is on another host. */
function conformance(backEnd) {
  const { open } = useBuses();
  let leader, near, far, everyone;
  beforeEach(async () => {
    const port = await freePort();
    leader = await open(backEnd.url, { port });
    near = await open(backEnd.url, { port });
    far = await open(backEnd.url, backEnd.isLocal ? { port } : {});
    everyone = [leader, near, far];
  });
  afterEach(() =>
    assert.deepEqual(
      everyone.map(bus => bus.events),
      [[], [], []],
    ),
  );
  const settled = () => Promise.all(everyone.map(caughtUp));

  it('delivers to every subscriber, the publisher too, each with its own copy', async () => {
    const records = await Promise.all([...everyone, near].map(bus => record(bus, 'orders/new')));
    const order = { id: 1 };
    const published = near.publish('orders/new', order);
    order.id = 2;
    await published;
    await settled();
    for (const got of records) assert.deepEqual(got, [['orders/new', { id: 1 }]]);
    assert.equal(new Set(records.map(got => got[0][1])).size, 4);
  });

  it('carries every JSON value', async () => {
    const texts = ['', 'hi', '12', 'null', '"q"', '{"a":1}', '\ufeffbom', 'a\0b\r\n', '\ud800', '日本語😀', "'); --\\"];
    const values = [0, -1.5, 1e21, true, false, null, [], {}, { a: [1, { b: null }] }, ...texts, 'é'.repeat(3998)];
    values.push(JSON.parse('{"__proto__":{"x":1}}'));
    const got = await record(far, 'v');
    await Promise.all(values.map(value => near.publish('v', value)));
    await settled();
    assert.deepEqual(
      got,
      values.map(value => ['v', value]),
    );
  });

  const TOPICS = 'a a/b a/b/c a/ /a a//c / ab a-b a.b A/b a/x/c b/b $own/b error'.split(' ');
  const PATTERNS = '# + +/+ +/# a a/# a/+ a/* a/b a-b a/+/c +/b a/b/# a//# /+ a/ $own/# error'.split(' ');

  it('matches as MQTT does, for each pattern alone', async () => {
    for (const pattern of PATTERNS) {
      const got = await record(far, pattern);
      await Promise.all(TOPICS.map(topic => near.publish(topic, 1)));
      await caughtUp(far);
      await got.unsubscribe();
      assert.deepEqual(
        got.map(([topic]) => topic),
        TOPICS.filter(topic => matches(pattern, topic)),
        pattern,
      );
    }
  });

  it('gives overlapping patterns one copy each, while others come and go', async () => {
    const steady = ['a/b', 'a/+/c', 'a/b/+', '+/b'];
    const records = await Promise.all(steady.map(pattern => record(far, pattern)));
    const sent = [];
    let isChurning = true;
    const traffic = (async () => {
      while (isChurning) {
        // Repeats, which a filter that compared messages would take for copies.
        const batch = TOPICS.flatMap(topic => [0, 0].map(() => [topic, sent.length]));
        sent.push(...batch);
        await Promise.all(batch.map(([topic, value]) => near.publish(topic, value)));
      }
    })();
    const others = new Map();
    const wide = fc.constantFrom('#', '+/#', 'a/#', 'a/+', '+/+', 'a/b/#', 'a/b', '+/+/c');
    for (const pattern of fc.sample(wide, { seed: 5, numRuns: 40 })) {
      if (others.has(pattern))
        await others
          .get(pattern)
          .unsubscribe()
          .then(() => others.delete(pattern));
      else others.set(pattern, await record(far, pattern));
    }
    isChurning = false;
    await traffic;
    await settled();
    for (const [index, pattern] of steady.entries()) {
      assert.deepEqual(
        records[index],
        sent.filter(([topic]) => matches(pattern, topic)),
        pattern,
      );
    }
  });

  it('carries odd topics faithfully, to exact and wildcard subscriptions', async () => {
    const levels = ['a.b', 'a%2Eb', '%', '100%', '.', '>', 'a>', '日本語', 'привет', '😀', 'a b', '\u00a0', `"';--`];
    levels.push('a*', '?', '[ab]', 'a', '\\', '{x}', '(|^$', '__proto__', '語'.repeat(300), `${'語'.repeat(300)}2`);
    const topics = levels.map(level => `t/${level}`);
    const exact = await Promise.all(topics.map(topic => record(far, topic)));
    const below = await Promise.all(topics.map(topic => record(far, `${topic}/+`)));
    const all = await record(leader, 't/+');
    await Promise.all(topics.flatMap(topic => [near.publish(topic, 1), near.publish(`${topic}/x`, 2)]));
    await settled();
    assert.deepEqual(
      exact,
      topics.map(topic => [[topic, 1]]),
    );
    assert.deepEqual(
      below,
      topics.map(topic => [[`${topic}/x`, 2]]),
    );
    assert.deepEqual(all, exact.flat());
  });

  it('keeps each publisher’s order, across topics and subscriptions', async () => {
    const seen = everyone.map(() => []);
    for (const pattern of ['even/+', 'odd/+']) await far.subscribe(pattern, ([who, n]) => seen[who].push(n));
    await Promise.all(
      everyone.map(async (bus, who) => {
        for (const wave of range(4)) {
          const numbers = range(250).map(n => wave * 250 + n);
          await Promise.all(numbers.map(n => bus.publish(`${n % 2 ? 'odd' : 'even'}/${n % 7}`, [who, n])));
        }
      }),
    );
    await settled();
    assert.deepEqual(
      seen,
      everyone.map(() => range(1000)),
    );
  });

  it('is live once subscribe resolves, and hands nothing older to a late subscriber', async () => {
    await record(far, 'late/#');
    for (const n of range(10)) {
      await near.publish(`late/${n}`, 'before');
      const got = await record(far, `late/${n}`);
      await near.publish(`late/${n}`, 'after');
      await caughtUp(far);
      assert.deepEqual(got, [[`late/${n}`, 'after']]);
    }
  });

  it('keeps the order of calls that are not awaited', async () => {
    for (const bus of everyone) {
      const calls = [record(bus, 'x'), bus.publish('x', 1), record(bus, 'x'), bus.publish('x', 2)];
      const [early, , late] = await Promise.all(calls);
      await caughtUp(bus);
      assert.deepEqual(
        [early.flat(), late.flat()],
        [
          ['x', 1, 'x', 2],
          ['x', 2],
        ],
      );
      await Promise.all([early.unsubscribe(), late.unsubscribe()]);
    }
  });

  it('ends one subscription and leaves its twins', async () => {
    const [gone, twin, neighbour] = await Promise.all([near, near, leader].map(bus => record(bus, 'a/+')));
    await gone.unsubscribe();
    await gone.unsubscribe();
    await far.publish('a/b', 1);
    await settled();
    await twin.unsubscribe();
    await far.publish('a/b', 2);
    await settled();
    assert.deepEqual([gone.length, twin.length, neighbour.length], [0, 1, 2]);
  });

  it('is an async iterable', async () => {
    const subscription = await far.subscribe('n/+');
    await Promise.all(range(3).map(n => near.publish(`n/${n}`, n)));
    const got = [];
    for await (const message of subscription) if (got.push(message) === 3) break;
    assert.deepEqual(
      got,
      range(3).map(n => ({ topic: `n/${n}`, value: n })),
    );
  });

  it('sends what was published before close, and opens again without its subscriptions', async () => {
    const [old, got] = await Promise.all([record(near, 'a'), record(far, 'a')]);
    await Promise.all([near.publish('a', 1), near.close()]);
    await near.open();
    await near.publish('a', 2);
    await settled();
    assert.deepEqual(got.flat(), ['a', 1, 'a', 2]);
    assert.ok(!old.flat().includes(2));
  });
}

const ACCOUNT = { user: 'alice', password: 'p@ss/w:rd %#?' };

function onBroker(kind, title, optionsOf, changes) {
  describe(`${kind}${title}`, () => {
    const backEnd = {};
    let server;
    before(async function () {
      needBroker(this, kind);
      server = await startBroker(kind, optionsOf());
      backEnd.url = server.busUrl(changes);
    });
    after(() => server?.close());
    conformance(backEnd);
  });
}

describe('bus conformance', () => {
  describe('spm', () => conformance({ url: 'spm:shop', isLocal: true }));
  describe('mpm', () => conformance({ url: 'mpm:shop', isLocal: true }));

  for (const kind of KINDS) {
    onBroker(kind, '', () => ({}));
    const plain = { scheme: kind, ...(kind !== 'postgres' && { path: kind === 'redis' ? '/3' : '' }) };
    onBroker(kind, ', by its plain scheme, with a password and no prefix', () => ACCOUNT, plain);
    const secure = { redis: { scheme: 'rediss', path: '' }, mqtt: { scheme: 'mqtts' } }[kind];
    onBroker(kind, ', with TLS and a client certificate', () => ({ ...ACCOUNT, tls: certificates().server }), secure);
  }

  describe('mqtt, on a broker that speaks only 3.1.1', () => {
    const backEnd = {};
    let server, relay;
    before(async function () {
      needBroker(this, 'mqtt');
      server = await startBroker('mqtt');
      const refusal = Buffer.from([0x20, 2, 0, 1]);
      relay = await startRelay(server.port, (socket, connect) => connect.includes('MQTT\x05') && socket.end(refusal));
      backEnd.url = server.busUrl({ port: relay.port, path: '' });
    });
    after(() => Promise.all([relay?.close(), server?.close()]));
    conformance(backEnd);
  });
});
