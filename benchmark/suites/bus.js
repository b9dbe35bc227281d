const assert = require('node:assert');
const { startBroker } = require('../../test/support/brokers');
const { freePort } = require('../../test/support/ports');
const { until } = require('../../test/support/until');

const host = require.resolve('../programs/bus_host');
const single = require.resolve('../programs/bus_single');

const NAMES = { mpm: 'mpm:', redis: 'Redis', nats: 'NATS', mqtt: 'Mosquitto', postgres: 'PostgreSQL' };

function deliveries(kind, textBytes, target) {
  const contender =
    library =>
    async ({ fork, defer, seconds }) => {
      // Without these, ipc-pubsub would wait for delayed TCP acknowledgements, and lose large messages.
      const settings = kind === 'mqtt' ? ['set_tcp_nodelay true', 'max_queued_messages 100000'] : [];
      const server = kind === 'mpm' ? undefined : await startBroker(kind, { settings });
      defer(() => server?.close());
      const primary = await fork(host);
      defer(() => primary.close());
      await primary.open(library, server?.busUrl() ?? 'mpm:shop', { port: await freePort() }, textBytes);
      return () => primary.round(seconds);
    };
  return {
    title: `Deliveries to 4 workers, ${NAMES[kind]}, ${textBytes < 1000 ? 'small' : `${textBytes / 1000} KB`} messages`,
    method:
      `Each of 4 workers publishes objects of 5 fields, one a text of ${textBytes} bytes, with at most 512 on their ` +
      'way, and receives those of all 4. Every message is checked for its place in the order.',
    unit: 'deliveries/s',
    ...target,
    contenders: { 'cluster-baton': contender('cluster-baton'), 'ipc-pubsub': contender('ipc-pubsub') },
  };
}

const matching =
  patterns =>
  async ({ fork, seconds }) => {
    const child = await fork(single);
    await child.open('spm:shop');
    await child.subscribeUnrelated(patterns);
    await child.subscribe('orders/+/new');
    return () => child.match(seconds);
  };

/** A leader floods two followers. Each round adds to what they have already failed to read. */
async function slowSubscribers({ fork, quick }) {
  const options = { port: await freePort() };
  const [leader, slow, stopped] = [await fork(single), await fork(single), await fork(single)];
  for (const child of [leader, slow, stopped]) await child.open('mpm:shop', options);
  await slow.readSlowly('flood');
  await stopped.subscribe('flood');
  const idle = [await leader.memory(), await slow.memory()];
  await stopped.kill('SIGSTOP');
  return async () => {
    const gaps = await slow.gaps();
    await leader.flood(quick ? 32 : 128);
    assert.ok(await until(async () => (await slow.gaps()) > gaps));
    return { value: (await leader.memory()) - idle[0], 'slow loop MiB': (await slow.memory()) - idle[1] };
  };
}

const kinds = Object.keys(NAMES);

module.exports = {
  title: 'Bus',
  about: 'The peer is ipc-pubsub. Each contender has a broker of its own on loopback.',
  cases: {
    ...Object.fromEntries(kinds.map(kind => [kind, deliveries(kind, 40, { must: 2 })])),
    ...Object.fromEntries(kinds.map(kind => [`${kind}-large`, deliveries(kind, 4000, { goal: 2 })])),
    matching: {
      title: 'Matching among unrelated patterns',
      method: 'Publishes on spm: to 5,000 topics that one pattern matches, 256 at a time.',
      unit: 'messages/s',
      must: 0.8,
      contenders: { '100,000 patterns': matching(100_000), '100 patterns': matching(100) },
    },
    slow: {
      title: 'Memory with slow subscribers',
      method:
        'Each round publishes another 128 MiB on mpm: to a loop that reads 100 messages a second and to a stopped ' +
        'process. The figures are live memory above idle, in the leader and in the process of the loop.',
      unit: 'leader MiB',
      better: 'lower',
      limits: { value: 32, 'slow loop MiB': 32 },
      contenders: { 'cluster-baton': slowSubscribers },
    },
  },
};
