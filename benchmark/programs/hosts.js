// One worker among those of several hosts: of a store on Redis, or with connections of its own to that Redis.
const assert = require('node:assert');
const { setTimeout: sleep } = require('node:timers/promises');
const { clock, throughput } = require('../harness/measure');

const KEYS = 1000;
/** Stores a change and tells all workers, in one step and one order. */
const SET_AND_TELL = `redis.call('SET', KEYS[1], ARGV[1]) redis.call('PUBLISH', 'changes', ARGV[2])`;
const SWAP = `if (redis.call('GET', KEYS[1]) or '0') ~= ARGV[1] then return 0 end redis.call('SET', KEYS[1], ARGV[2]) return 1`;

const drivers = {
  async '@redis/client'(url) {
    const redis = await require('@redis/client')
      .createClient({ url, commandOptions: { timeout: undefined } })
      .connect();
    return { call: (...args) => redis.sendCommand(args), subscribe: (channel, hear) => redis.subscribe(channel, hear) };
  },
  async ioredis(url) {
    const redis = new (require('ioredis'))(url, { enableAutoPipelining: true });
    return {
      call: (command, ...args) => redis[command.toLowerCase()](...args),
      subscribe: (channel, hear) => redis.on('message', (_, text) => hear(text)).subscribe(channel),
    };
  },
};

async function direct(url, { driver, over }) {
  const { call } = await drivers[driver](url);
  const [setAndTell, swap] = [await call('SCRIPT', 'LOAD', SET_AND_TELL), await call('SCRIPT', 'LOAD', SWAP)];
  const replica = new Map();
  const apply = text => {
    const [key, value] = JSON.parse(text);
    replica.set(key, value);
    hear(value);
  };
  async function follow(reader) {
    for (let last = '0'; ;) {
      const reply = await reader.call('XREAD', 'COUNT', '2000', 'BLOCK', '0', 'STREAMS', 'changes', last);
      const entries = reply.changes ?? reply[0][1];
      for (const [, [, text]] of entries) apply(text);
      [last] = entries.at(-1);
    }
  }
  return {
    async listen() {
      const reader = await drivers[driver](url);
      if (over === 'stream') void follow(reader);
      else await reader.subscribe('changes', apply);
    },
    set(key, value) {
      const text = JSON.stringify(value);
      const change = `["${key}",${text}]`;
      if (over === 'stream') return call('XADD', 'changes', 'MAXLEN', '~', '200000', '*', 'change', change);
      return call('EVALSHA', setAndTell, '1', key, text, change);
    },
    async increment() {
      for (;;) {
        const count = (await call('GET', 'count')) ?? '0';
        if (await call('EVALSHA', swap, '1', 'count', count, String(Number(count) + 1))) return;
      }
    },
    count: async () => Number(await call('GET', 'count')),
  };
}

async function baton(url, { scope, by = 'update' }) {
  const reducer = { update: (_, next) => next, combine: specs => specs.at(-1) };
  const store = await require('cluster-baton/state').openStore(url, {
    cluster: { scope },
    documents: { counters: { reducer } },
  });
  const { tree } = store;
  const counters = store.documents('counters');
  await counters.create('one', { count: 0 }).catch(error => assert.equal(error.code, 'DOCUMENT_EXISTS'));
  const increments = {
    update: () => counters.update('one', ({ count }) => ({ count: count + 1 })),
    async compareAndSet() {
      for (;;) {
        const count = await tree.get('count');
        if (await tree.compareAndSet('count', count, (count ?? 0) + 1)) return;
      }
    },
  };
  return {
    store,
    listen: () => tree.listen('users', ({ value }) => hear(value)),
    hold: () => by === 'update' && counters.open('one'),
    set: (key, value) => tree.set(key, value),
    increment: increments[by],
    count: async () => (by === 'update' ? (await counters.get('one')).count : tree.get('count')),
  };
}

let client;
let written = 0;
let heard = 0;
const nextOf = [];

function hear({ worker, n }) {
  if (n !== (nextOf[worker] ?? 0)) throw new Error(`change ${n} of worker ${worker} came out of turn`);
  nextOf[worker] = n + 1;
  heard++;
}

exports.open = async (url, options) => void (client = await (options.driver ? direct : baton)(url, options));
exports.listen = () => client.listen().then(() => {});
exports.hold = () => Promise.resolve(client.hold?.()).then(() => {});
exports.count = () => client.count();

/** Resolves to how many changes this worker has made in all. */
exports.write = async (worker, { size, ...limits }) => {
  const name = 'x'.repeat(size);
  await throughput(() => client.set(`users/${worker}/${written % KEYS}`, { worker, n: written++, name }), limits);
  return written;
};

/** Resolves once `total` changes have come. */
exports.heard = async total => {
  while (heard < total) await sleep(1);
  assert.equal(heard, total);
};

/** Resolves to how many increments were made. */
exports.increment = async limits => {
  let made = 0;
  await throughput(() => client.increment().then(() => made++), limits);
  return made;
};

/** Resolves to when only this worker is left. */
exports.alone = async () => {
  while ((await client.store.peers()).length > 1) await sleep(20);
  return clock();
};
