// One client of a store or of Redis. `write` and `read` each measure a round, and check what they wrote or read.
const assert = require('node:assert');
const { throughput } = require('../harness/measure');

const IN_FLIGHT = 256;
const valueOf = (n, size) => ({ id: n, name: 'x'.repeat(size), online: true });
const keyOf = n => `users/${n % 1000}/${Math.floor(n / 1000)}`;

const clients = {
  async baton(url) {
    const { tree } = await require('cluster-baton/state').openStore(url);
    return { tree, set: (key, value) => tree.set(key, value), get: key => tree.get(key) };
  },
  async '@redis/client'(url) {
    const redis = await require('@redis/client').createClient({ url }).connect();
    return { set: (key, value) => redis.set(key, JSON.stringify(value)), get: key => redis.get(key).then(JSON.parse) };
  },
  async ioredis(url) {
    const redis = new (require('ioredis'))(url, { enableAutoPipelining: true });
    return { set: (key, value) => redis.set(key, JSON.stringify(value)), get: key => redis.get(key).then(JSON.parse) };
  },
};

let client;
let view;
let keyCount;
let written = 0;

exports.open = async (library, url) => void (client = await clients[library](url));

exports.fill = async count => {
  keyCount = count;
  await throughput(n => client.set(keyOf(n), valueOf(n, 20)), { count, inFlight: IN_FLIGHT });
};

exports.fillList = async length => {
  for (let n = 0; n < length; n += 1000) await client.tree.splice('list', -1, 0, ...Array(1000).fill(valueOf(n, 20)));
};

/** A prime stride visits the keys in an order that defeats the processor's caches. */
const scattered = n => (n * 7919) % keyCount;

exports.write = async (limit, size = 20) => {
  let last;
  const set = n => client.set(keyOf(scattered((last = n))), valueOf(n, size));
  const result = await throughput(set, { ...limit, inFlight: IN_FLIGHT, first: written });
  assert.deepEqual(await client.get(keyOf(scattered(last))), valueOf(last, size));
  written = last + 1;
  return result;
};

/** Each append is followed by removing the last item, so the list keeps its length. */
exports.append = seconds => {
  const change = n => (n % 2 ? client.tree.splice('list', -2, 1) : client.tree.splice('list', -1, 0, valueOf(n, 20)));
  return throughput(change, { seconds, inFlight: IN_FLIGHT });
};

exports.read = async (seconds, inFlight) => {
  const keys = Array.from({ length: keyCount }, (_, n) => keyOf(n));
  const check = (value, n) => assert.equal(value.id, scattered(n));
  if (!client.tree) return (await throughput(n => client.get(keys[scattered(n)]), { seconds, inFlight, check })).value;
  view ??= await client.tree.listen('users');
  const start = performance.now();
  let n = 0;
  while (performance.now() - start < seconds * 1000) {
    for (const end = n + 10_000; n < end; n++) {
      const index = scattered(n % keys.length);
      if (view.get(keys[index]).id !== index) throw new Error('wrong value');
    }
  }
  return (n * 1000) / (performance.now() - start);
};
