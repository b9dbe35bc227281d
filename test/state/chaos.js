// Kills the processes of a store while they all write. Usage: node test/state/chaos.js [KILLS] [SEED]
const assert = require('node:assert/strict');
const { createHash } = require('node:crypto');
const { setTimeout: sleep } = require('node:timers/promises');
const { openStore } = require('cluster-baton/state');
const { Child } = require('../support/processes');
const { until } = require('../support/until');
const { boards, byText, filePlace } = require('./support');

const digest = value => createHash('sha256').update(JSON.stringify(value)).digest('hex');

/** Checks that each worker's changes are there once each, in order, up to at least the last that it saw confirmed. */
function verify(everyone, log, document) {
  const counts = new Map();
  for (const item of log) {
    const [name, n] = item.split(' ');
    assert.equal(Number(n), counts.get(name) ?? 0, `"${item}" is repeated or out of order, or follows a lost change`);
    counts.set(name, Number(n) + 1);
  }
  let total = 0;
  for (const { name, child } of everyone) {
    const confirmed = child.told('confirmed').at(-1) ?? { tree: 0, document: 0 };
    const { times, sum } = document[name] ?? { times: 0, sum: 0 };
    assert.ok(
      (counts.get(name) ?? 0) >= confirmed.tree && times >= confirmed.document,
      `${name} lost a confirmed change`,
    );
    assert.equal(
      sum,
      Math.abs((times * (times - 1)) / 2),
      `a change of ${name} to the document is repeated or missing`,
    );
    total += times;
  }
  assert.equal(document.count, total);
}

/** `urlOf(slot)` and `optionsOf(slot)` place each of the workers, for a run that spans several hosts. */
async function chaos({
  url,
  kills,
  seed = 1,
  workers: size = 4,
  urlOf = () => url,
  optionsOf = () => ({}),
  progress = async () => {},
}) {
  const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  const open = () => openStore(url, { documents: { boards }, ...optionsOf(0) });
  const everyone = [];
  const workers = [];
  function start(slot) {
    const name = `w${everyone.length}`;
    const child = new Child(require.resolve('../fixtures/state/chaos_worker'));
    const started = child.run((scope, ...args) => scope.start(...args), urlOf(slot), { ...optionsOf(slot), name });
    everyone.push((workers[slot] = { name, child, slot }));
    return started;
  }
  async function findLeader() {
    const roles = await Promise.all(workers.map(({ child }) => child.run(scope => scope.isLeader())));
    const leaders = workers.filter((_, slot) => roles[slot]);
    return leaders[Math.floor(random() * leaders.length)];
  }

  const first = await open();
  await first.documents('boards').create('chaos', { count: 0 });
  await first.close();
  try {
    await Promise.all(Array.from({ length: size }, (_, slot) => start(slot)));
    for (let kill = 1; kill <= kills; kill++) {
      await sleep(random() * 60);
      const victims = new Set([await until(findLeader, 'a leader')]);
      const other = workers[Math.floor(random() * size)];
      await [...victims][0].child.kill();
      // Now and then a second one dies in the middle of the election, or closes in good order.
      const fate = random();
      if (fate < 0.3 && !victims.has(other)) {
        await sleep(random() * 30);
        if (fate < 0.1) await other.child.run(scope => scope.stop().then(scope.close));
        await other.child.kill();
        victims.add(other);
      }
      await Promise.all([...victims].map(({ slot }) => start(slot)));
      await progress(kill);
    }

    await Promise.all(workers.map(({ child }) => child.run(scope => scope.stop())));
    const judge = await open();
    const read = async store => [await store.tree.entries('chaos'), await store.documents('boards').get('chaos')];
    let state;
    try {
      const names = workers.map(({ name }) => name).sort(byText);
      await until(
        async () => (await judge.tree.get('chaos/workers')).sort(byText).join() === names.join(),
        'the dead to be unlinked',
      );
      state = await read(judge);
      for (const { name, child } of workers) {
        assert.equal(await child.run(scope => scope.replicas()), digest(state), `the replicas of ${name} differ`);
      }
    } finally {
      await judge.close();
    }
    const [log, document] = [state[0][0][1], state[1]];
    verify(everyone, log, document);
    for (const { name, child } of everyone) assert.equal(child.output, '', `${name} complained`);

    await Promise.all(workers.map(({ child }) => child.kill()));
    const restarted = await open();
    const [[[, logAfter]], documentAfter] = await read(restarted).finally(() => restarted.close());
    assert.equal(digest([logAfter, documentAfter]), digest([log, document]), 'a full restart changed the state');
    return { processes: everyone.length, treeChanges: log.length, documentChanges: document.count };
  } finally {
    await Promise.all(everyone.map(({ child }) => child.kill()));
  }
}

async function main([kills = 200, seed = 1 + (Date.now() % 1e6)]) {
  const place = filePlace();
  console.log(`${kills} kills of the leader, seed ${seed}`);
  const progress = kill => kill % 20 === 0 && console.log(`  ${kill}`);
  const result = await chaos({ url: place.url, kills, seed, progress }).finally(place.close);
  console.log('every confirmed change is there exactly once, and all replicas agree:', result);
}

if (require.main === module) void main(process.argv.slice(2).map(Number));

module.exports = { chaos };
