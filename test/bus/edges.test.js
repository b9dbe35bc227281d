const assert = require('node:assert/strict');
const fs = require('node:fs');
const { KINDS } = require('../support/brokers');
const { freePort } = require('../support/ports');
const { until } = require('../support/until');
const { caughtUp, range, record, useBuses } = require('./helpers');

describe('bus edge cases', () => {
  const { broker, open } = useBuses();
  const outcomes = async promises => (await Promise.allSettled(promises)).map(({ reason }) => reason?.code ?? 'ok');
  const natsRules = rules => `authorization { users: [{ user: u, password: p, permissions: { ${rules} } }] }`;
  const natsUrl = server => server.busUrl({ user: 'u', password: 'p' });

  for (const kind of ['spm', 'mpm']) {
    it(`${kind}: joins buses whatever their pingInterval`, async () => {
      const port = await freePort();
      const [one, other] = [await open(`${kind}:x`, { port }), await open(`${kind}:x`, { port, pingInterval: 99 })];
      const got = await record(one, 'a');
      await other.publish('a', 1);
      await caughtUp(one);
      assert.deepEqual(got, [['a', 1]]);
    });
  }

  for (const kind of KINDS) {
    it(`${kind}: carries a batch of mixed sizes and scripts, while # replaces /#`, async function () {
      const bus = await open((await broker(this, kind)).busUrl());
      const narrow = await record(bus, '/#');
      const wide = await record(bus, '#');
      const expected = [];
      for (const size of [1, 400]) {
        const texts = ['', 'x', 'é', '語😀', '"\\\r\n', '\ud800'].map(text => text.repeat(size));
        const batch = range(240).map(n => [`/é${n % 3}`, n % 5 ? texts[n % 6] : { text: texts[n % 6] }]);
        await Promise.all(batch.map(([topic, value]) => bus.publish(topic, value)));
        await caughtUp(bus);
        expected.push(...batch);
        assert.deepEqual([wide.length, narrow.length], [expected.length, 240]);
        await narrow.unsubscribe();
      }
      assert.deepEqual(wide, expected);
    });
  }

  it('nats: reports a denial whatever the topic holds', async function () {
    const rules = 'publish: { deny: "shop.no.>" }, subscribe: { deny: "shop.no.>" }';
    const bus = await open(natsUrl(await broker(this, 'nats', { settings: [natsRules(rules)] })));
    const topics = ['yes/"', 'no/Plain', 'no/"a"', 'no/a\\b', "no/it's", 'no/語', 'no/\u200d', 'no/\u{e0067}', 'yes/b'];
    const expected = topics.map(topic => (topic.startsWith('yes') ? 'ok' : 'BROKER_REFUSED'));
    assert.deepEqual(await outcomes(topics.map(topic => bus.publish(topic, 1))), expected);
    assert.deepEqual(await outcomes(topics.map(topic => bus.subscribe(topic))), expected);
  });

  it('nats: refuses the subscriptions past the server’s limit', async function () {
    const bus = await open((await broker(this, 'nats', { settings: ['max_subscriptions: 2'] })).busUrl());
    const got = [];
    const made = await outcomes(['a', 'b', 'c'].map(topic => bus.subscribe(topic, value => got.push(value))));
    assert.deepEqual(made, ['ok', 'ok', 'BROKER_REFUSED']);
    await Promise.all(['a', 'b'].map(topic => bus.publish(topic, topic)));
    await until(() => got.length === 2);
  });

  for (const topic of ['secret', 'se"cret']) {
    it(`nats: ends a subscription to ${topic} when its right is taken away`, async function () {
      const server = await broker(this, 'nats', { settings: [natsRules('subscribe: ">"')] });
      const bus = await open(natsUrl(server));
      const kept = await record(bus, 'open');
      await record(bus, topic);
      fs.writeFileSync(
        server.child.spawnargs.find(arg => arg.endsWith('.conf')),
        natsRules('subscribe: "shop.open"'),
      );
      server.child.kill('SIGHUP');
      await until(() => bus.events.some(event => event.code === 'BROKER_REFUSED'));
      await bus.publish('open', 1);
      await until(() => kept.length === 1);
    });
  }
});
