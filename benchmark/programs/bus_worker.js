// One worker of bus_host.js. It checks that each publisher's messages all arrive, in order.
const assert = require('node:assert');

/** A worker publishes a burst whenever no more than this many of its own messages have yet to come back. */
const BURST = 256;
const TOPICS = ['orders/new', 'orders/paid', 'orders/sent', 'orders/done'];

let publish, me, note, expected, finished, onProgress;

function receive(order) {
  if (order.n !== expected[order.from]++) assert.fail(`message ${order.n} is out of order`);
  if (order.last) finished++;
  if (order.last || (order.from === me && order.n % BURST === BURST - 1)) onProgress?.();
}

function fail(error) {
  console.error(error);
  process.exit(1);
}

const progress = () => new Promise(resolve => (onProgress = resolve));

const verbs = {
  async open(library, url, options, textBytes, index, workers) {
    const isOurs = library === 'cluster-baton';
    const bus = isOurs ? new (require('cluster-baton/bus').PubSub)(url, options) : new (require('ipc-pubsub'))(url);
    if (isOurs) bus.on('gap', gap => fail(new Error(`gap: ${gap.reason}`))).on('error', fail);
    await bus.open();
    // On NATS, ipc-pubsub leaves the JSON to its user.
    const isRaw = !isOurs && url.includes('nats');
    publish = isRaw
      ? (topic, value) => bus.publish(topic, JSON.stringify(value))
      : (topic, value) => bus.publish(topic, value);
    // On PostgreSQL it has no wildcards, and on MQTT it pays for each subscription.
    for (const pattern of url.includes('pgsql') ? TOPICS : ['orders/+']) {
      await bus.subscribe(pattern, isRaw ? text => receive(JSON.parse(text)) : receive);
    }
    // Its subscribe does not wait for the broker.
    if (!isOurs) await new Promise(resolve => setTimeout(resolve, 100));
    [me, note, expected] = [index, 'x'.repeat(textBytes), Array(workers)];
  },

  async reset() {
    expected.fill(0);
    finished = 0;
  },

  async round(seconds) {
    const deadline = performance.now() + seconds * 1000;
    let n = 0;
    const send = last => publish(TOPICS[n % TOPICS.length], { from: me, n: n++, last, price: 19.99, note });
    while (performance.now() < deadline) {
      for (let i = 0; i < BURST; i++) void send(false);
      while (n - expected[me] > BURST) await progress();
    }
    await send(true);
    while (finished < expected.length) await progress();
    return expected.reduce((sum, count) => sum + count);
  },

  exit: () => process.exit(),
};

process.on('message', ({ verb, args }) => {
  verbs[verb]?.(...args).then(
    value => process.send({ answers: verb, value }),
    error => process.send({ answers: verb, error: error.stack }),
  );
});
process.send({});
