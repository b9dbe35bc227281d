// One bus in one process, for the cases on matching and memory.
const assert = require('node:assert');
const { PubSub } = require('cluster-baton/bus');
const { liveMemory, throughput } = require('../harness/measure');

let bus;
let received = 0;
let gaps = 0;

exports.open = async (url, options) => {
  bus = new PubSub(url, options).on('gap', () => gaps++);
  await bus.open();
};

/** Half share the first level of the topics that are published, and two in three have a wildcard. */
exports.subscribeUnrelated = async count => {
  const patternOf = n => `${n % 2 ? 'orders' : 'users'}/u${n}/${['name', '+', '#'][n % 3]}`;
  const unexpected = (_, topic) => assert.fail(topic);
  bus.on('error', error => process.nextTick(() => assert.ifError(error)));
  await Promise.all(Array.from({ length: count }, (_, n) => bus.subscribe(patternOf(n), unexpected)));
};

exports.subscribe = async pattern => {
  await bus.subscribe(pattern, () => received++);
};

exports.match = async seconds => {
  const before = received;
  let sent = 0;
  const { value } = await throughput(n => (sent++, bus.publish(`orders/o${n % 5000}/new`, n)), {
    seconds,
    inFlight: 256,
  });
  assert.equal(received - before, sent);
  return value;
};

/** A loop that takes one message every 10 ms. */
exports.readSlowly = async pattern => {
  const subscription = await bus.subscribe(pattern);
  void (async () => {
    for await (const _ of subscription) await new Promise(resolve => setTimeout(resolve, 10));
  })();
};

/** Publishes this many MiB, in messages of 1 KiB. */
exports.flood = async mib => {
  const text = 'x'.repeat(1024);
  await throughput(n => bus.publish('flood', { n, text }), { count: mib * 1024, inFlight: 256 });
};

exports.memory = liveMemory;
exports.gaps = () => gaps;
