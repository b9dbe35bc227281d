// One process of a group that shares an Upstream. The failover, capacity and features suites drive several at once.
const assert = require('node:assert');
const { setImmediate: nextTurn, setTimeout: sleep } = require('node:timers/promises');
const { clock, liveMemory, percentile, throughput } = require('../harness/measure');
const { Upstream, clusterOptions } = require('./upstream');
const { values } = require('./values');

const small = values('small');
let cluster;
let options;
let client;

const create = more => cluster(Upstream, { ...options, ...more }).create();

exports.prepare = (library, settings) => {
  cluster = require(library);
  options = clusterOptions(settings);
};

/** Resolves, once ready, to the time when it began. */
exports.join = async () => {
  const start = clock();
  client = create().on('error', () => {});
  await client.ready();
  return start;
};

exports.leave = () => cluster.close(client);
exports.leaderPid = () => client.leaderPid();
exports.liveMemory = liveMemory;

exports.cpuMicroseconds = () => {
  const { user, system } = process.cpuUsage();
  return user + system;
};

exports.calls = ({ method = 'echo', ...load }) =>
  throughput(n => client[method](small.make(n)), { ...load, check: small.check });

/** Calls every millisecond until a leader other than `oldPid` answers, and resolves to the time of that answer. */
exports.nextLeader = oldPid =>
  new Promise(resolve => {
    let waiting = 0;
    const timer = setInterval(async () => {
      if (waiting === 64) return;
      waiting++;
      // A call in flight at the crash fails in either library.
      const pid = await client.leaderPid().catch(() => oldPid);
      waiting--;
      if (pid === oldPid) return;
      clearInterval(timer);
      resolve(clock());
    }, 1);
  });

let stopLoad;
exports.startLoad = inFlight => {
  const tally = { calls: 0, failed: 0, slowest: 0 };
  let running = true;
  async function lane() {
    while (running) {
      const n = tally.calls++;
      const start = performance.now();
      try {
        small.check(await client.echoLater(small.make(n)), n);
      } catch {
        tally.failed++;
        await sleep(2);
      }
      tally.slowest = Math.max(tally.slowest, performance.now() - start);
    }
  }
  const lanes = Promise.all(Array.from({ length: inFlight }, lane));
  stopLoad = () => {
    running = false;
    return lanes.then(() => tally);
  };
};

exports.stopLoad = () => stopLoad();

let published = 0;
exports.publish = async count => {
  for (let i = 1; i <= count; i++) {
    client.publish({ service: `service-${published++}`, host: `10.0.${i % 256}.${i % 251}`, port: 8080 });
    if (i % 1000 === 0) assert.equal(await client.received(), published);
  }
};

/** Connects, subscribes, calls and closes, `count` times in a row. */
exports.cycle = async count => {
  for (let n = 0; n < count; n++) {
    const each = create();
    await new Promise(resolve => each.subscribe({ topic: `cycle:${n}`, first: n }, resolve));
    assert.equal(await each.echo(n), n);
    await cluster.close(each);
  }
};

let latest;
let onPush;
exports.listen = async () => {
  client.subscribe({ topic: 'news' }, value => {
    latest = value.id;
    onPush?.();
  });
  await client.received();
};

exports.hear = id =>
  new Promise(resolve => {
    onPush = () => latest === id && resolve();
    onPush();
  });

let pushed = 0;
/** On the leader. Resolves to the number of the last value. */
exports.push = async (kind, count) => {
  const { make } = values(kind);
  for (let i = 1; i <= count; i++) {
    Upstream.current.push('news', make(pushed++));
    if (i % 100 === 0) await nextTurn();
  }
  return pushed - 1;
};

let channels;
exports.openChannels = async count => {
  channels = Array.from({ length: count }, (_, n) => create({ name: `channel-${n}` }));
  await Promise.all(channels.map(channel => channel.ready()));
};

exports.callChannels = count =>
  Promise.all(channels.map(channel => throughput(n => channel.echo(small.make(n)), { count, check: small.check })));

exports.closeChannels = () => Promise.all(channels.map(channel => cluster.close(channel)));

let topics = 0;
/** Subscribes to `count` new topics, waits for each one's first value, and unsubscribes. */
exports.subscribeMany = async count => {
  const registrations = Array.from({ length: count }, (_, first) => ({ topic: `topic:${topics++}`, first }));
  const firsts = await Promise.all(registrations.map(reg => new Promise(resolve => client.subscribe(reg, resolve))));
  assert(firsts.every((first, n) => first === n));
  assert.equal(await client.subscriptions(), count);
  for (const reg of registrations) client.unSubscribe(reg);
  assert.equal(await client.subscriptions(), 0);
};

/** How late a 5 ms timer fires in this process. */
exports.timerLateness = async seconds => {
  const lateness = [];
  for (const end = performance.now() + seconds * 1000; performance.now() < end;) {
    const start = performance.now();
    await sleep(5);
    lateness.push(Math.max(0, performance.now() - start - 5));
  }
  return { value: percentile(lateness, 0.99), 'p50 ms': percentile(lateness, 0.5) };
};
