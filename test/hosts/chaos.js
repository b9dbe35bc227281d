// The chaos runs of the store and the queues on three hosts, while Redis is killed and one host's link is broken.
// Usage: node test/hosts/chaos.js [KILLS] [SEED] [state|mesh]
const assert = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const mesh = require('../mesh/chaos');
const state = require('../state/chaos');
const { startRedis } = require('../support/servers');
const { until } = require('../support/until');
const { startProxy } = require('./proxy');
const { DURABLE, connectionsOf, newHost } = require('./support');

const HOSTS = 3;
const KINDS = { state, mesh };

/** A fault starts after every `every`th kill, and the kills go on under it. `longCut` should outlast a host's lease. */
async function chaos(kind, { kills, seed, workersEach = 3, every = 5, longCut = 10_000, progress = () => {} }) {
  const redis = await startRedis(DURABLE);
  const proxy = await startProxy(redis.port);
  const hosts = Array.from({ length: HOSTS }, newHost);
  const breakLink = (how, ms) => async () => {
    proxy[how]();
    await sleep(ms);
    proxy.reset();
  };
  const faults = Object.entries({
    restarts: () =>
      redis
        .stop()
        .then(() => sleep(100))
        .then(() => redis.start()),
    shortCuts: breakLink('cut', 400),
    lostReplies: breakLink('mute', 200),
    longCuts: breakLink('cut', longCut),
  });
  const counts = {};
  let started = 0;
  let fault = Promise.resolve();
  async function afterKill(kill) {
    progress(kill);
    if (kill % every === 0 || kill === kills) await fault;
    if (kill === kills) return until(async () => (await connectionsOf(redis)) === 2 * HOSTS, 'two connections a host');
    if (kill % every !== 0) return undefined;
    const [name, begin] = faults[started++ % faults.length];
    counts[name] = (counts[name] ?? 0) + 1;
    fault = begin();
    return undefined;
  }
  try {
    const result = await KINDS[kind].chaos({
      url: redis.url,
      kills,
      seed,
      workers: HOSTS * workersEach,
      urlOf: slot => (slot % HOSTS === HOSTS - 1 ? proxy.url : redis.url),
      optionsOf: slot => hosts[slot % HOSTS],
      progress: afterKill,
    });
    assert.ok(started >= faults.length, 'too few kills for every kind of fault');
    return { ...result, ...counts };
  } finally {
    await fault;
    await proxy.close();
    await redis.close();
  }
}

async function main([kills = 100, seed = 1 + (Date.now() % 1e6), only]) {
  for (const kind of only ? [only] : Object.keys(KINDS)) {
    console.log(`${kind}: ${kills} kills of a leader on ${HOSTS} hosts, seed ${seed}`);
    const progress = kill => kill % 20 === 0 && console.log(`  ${kill}`);
    console.log(
      'nothing confirmed was lost or repeated:',
      await chaos(kind, { kills: Number(kills), seed: Number(seed), progress }),
    );
  }
}

if (require.main === module) void main(process.argv.slice(2));

module.exports = { chaos };
