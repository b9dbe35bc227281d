// Kills the leaders and consumers of a queue while all produce and consume. Usage: node test/mesh/chaos.js [KILLS] [SEED]
const assert = require('node:assert/strict');
const fs = require('node:fs');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');
const { scratch } = require('../support/install');
const { Child } = require('../support/processes');
const { until } = require('../support/until');
const { filePlace, range } = require('./support');

function verify(journals) {
  const ids = new Map();
  const sets = { confirmed: new Set(), done: new Set(), acked: new Set() };
  let repeats = 0;
  for (const journal of journals) {
    // The last line is empty, or was cut short by a kill.
    for (const line of fs.readFileSync(journal, 'utf8').split('\n').slice(0, -1)) {
      const [step, job, id] = line.split(' ');
      assert.equal(ids.get(job) ?? id, id, `${job} was stored twice`);
      ids.set(job, id);
      assert.ok(step === 'done' || !sets[step].has(job), `${job} was ${step} twice`);
      if (sets[step].has(job)) repeats++;
      sets[step].add(job);
    }
  }
  assert.equal(new Set(ids.values()).size, ids.size, 'two jobs had one id');
  for (const job of sets.confirmed) assert.ok(sets.done.has(job), `${job} was confirmed and never delivered`);
  return { confirmed: sets.confirmed.size, done: sets.done.size, doneAgain: repeats };
}

/**
 * Each round kills a leader, and in half of them another consumer too. `optionsOf(slot)` gives each worker's options, for
 * a run that spans several scopes, and `progress(round)` is awaited after each round, so it can add faults of its own.
 */
async function chaos({
  url,
  kills,
  seed = 1,
  workers: count = 4,
  urlOf = () => url,
  optionsOf = () => ({}),
  progress = async () => {},
}) {
  const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  const oneOf = list => list[Math.floor(random() * list.length)];
  const folder = scratch('journals');
  const everyone = [];
  const workers = [];
  function start(slot) {
    const clientId = `w${everyone.length}`;
    const child = new Child(require.resolve('../fixtures/mesh/chaos_worker'));
    const journal = path.join(folder, clientId);
    everyone.push((workers[slot] = { child, slot, journal }));
    return child.run(
      (scope, ...args) => scope.start(...args),
      urlOf(slot),
      { ...optionsOf(slot), clientId },
      slot,
      journal,
    );
  }
  async function findLeader() {
    const roles = await Promise.all(workers.map(({ child }) => child.run(scope => scope.peer().isLeader)));
    return oneOf(workers.filter((_, slot) => roles[slot]));
  }

  try {
    await Promise.all(range(count).map(start));
    let otherKills = 0;
    for (let round = 1; round <= kills; round++) {
      await sleep(random() * 60);
      const leader = await until(findLeader, 'a leader');
      const other = oneOf(workers.filter(worker => worker !== leader));
      const fate = random();
      // The other dies before the leader, or during the election, or closes in good order, or lives.
      if (fate < 0.25) await other.child.kill();
      await leader.child.kill();
      if (fate < 0.6) await sleep(random() * 30);
      if (fate >= 0.5 && fate < 0.6) await other.child.run(scope => scope.close());
      if (fate < 0.6) await other.child.kill();
      if (fate < 0.5) otherKills++;
      await Promise.all((fate < 0.6 ? [leader, other] : [leader]).map(({ slot }) => start(slot)));
      await progress(round);
    }
    await Promise.all(workers.map(({ child }) => child.run(scope => scope.stop())));
    const isDrained = async () => {
      const [stats] = await workers[0].child.run(scope => scope.peer().queueStats());
      assert.equal(stats.dead, 0);
      return stats.waiting + stats.active + stats.delayed === 0 && stats.consumers === count;
    };
    // Well inside the acknowledgement deadline, which would otherwise hide a job that was stuck.
    await until(isDrained, 'the queue to drain', 20_000);
    for (const { child } of everyone) assert.equal(child.output, '');
    return { leaderKills: kills, otherKills, ...verify(everyone.map(({ journal }) => journal)) };
  } finally {
    await Promise.all(everyone.map(({ child }) => child.kill()));
  }
}

async function main([kills = 200, seed = 1 + (Date.now() % 1e6)]) {
  const place = filePlace();
  console.log(`${kills} kills of the leader, seed ${seed}`);
  const progress = round => round % 20 === 0 && console.log(`  ${round}`);
  const result = await chaos({ url: place.url, kills, seed, progress }).finally(place.close);
  console.log('every confirmed job was stored once and done:', result);
}

if (require.main === module) void main(process.argv.slice(2).map(Number));

module.exports = { chaos };
