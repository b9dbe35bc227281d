const { setTimeout: sleep } = require('node:timers/promises');
const { clock, median } = require('../harness/measure');
const { bothLibraries, prepareMember, startGroup } = require('../programs/contenders');

const killAll = members => Promise.all(members.map(member => member.kill()));

/** Kills the leader while its followers are calling. `answered` has the times of their first answers from another. */
async function crash({ leader, followers }) {
  const answered = Promise.all(followers.map(follower => follower.nextLeader(leader.pid)));
  await sleep(50);
  const killedAt = clock();
  await leader.kill();
  return { killedAt, answered };
}

const raced =
  library =>
  ({ fork }) =>
  async () => {
    const group = await startGroup(fork, library, 4);
    const { killedAt, answered } = await crash(group);
    const waits = (await answered).map(time => time - killedAt);
    await killAll(group.followers);
    return { value: median(waits), 'first ms': Math.min(...waits), 'last ms': Math.max(...waits) };
  };

const OUTAGES_MS = [200, 500, 1100, 2300, 4000];

const pinned =
  library =>
  ({ fork }) => {
    let round = 0;
    return async () => {
      const group = await startGroup(fork, library, 4, { pinned: true });
      const successor = await prepareMember(fork, library, { port: group.port, isLeader: true });
      const { answered } = await crash(group);
      await sleep(OUTAGES_MS[round++ % OUTAGES_MS.length]);
      const returnedAt = await successor.join();
      const last = Math.max(...(await answered));
      await killAll([successor, ...group.followers]);
      return last - returnedAt;
    };
  };

const rolling =
  library =>
  ({ fork }) =>
  async () => {
    const options = { responseTimeout: 3000 };
    const { port, members } = await startGroup(fork, library, 4, options);
    await Promise.all(members.map(member => member.startLoad(16)));
    const replacements = [];
    const tallies = [];
    while (members.length > 0) {
      const replacement = await prepareMember(fork, library, { ...options, port });
      await replacement.join();
      await replacement.startLoad(16);
      replacements.push(replacement);
      await sleep(100);
      const leaderPid = await replacement.leaderPid();
      const [old] = members.splice(
        Math.max(
          0,
          members.findIndex(member => member.pid === leaderPid),
        ),
        1,
      );
      tallies.push(await old.stopLoad());
      await old.leave();
      await old.kill();
    }
    await sleep(100);
    tallies.push(...(await Promise.all(replacements.map(member => member.stopLoad()))));
    await killAll(replacements);
    const total = key => tallies.reduce((sum, tally) => sum + tally[key], 0);
    return {
      value: total('failed'),
      calls: total('calls'),
      'slowest call ms': Math.max(...tallies.map(tally => tally.slowest)),
    };
  };

module.exports = {
  title: 'Failover',
  order: 2,
  about: 'Each round starts four new processes, so none has been through a failover before.',
  cases: {
    crash: {
      title: 'From a SIGKILL of the leader to the next answer',
      method: `The three survivors call every millisecond, and one of them takes over. The figure is the middle one's wait for an
answer from the new leader.`,
      unit: 'ms',
      better: 'lower',
      must: 1,
      rounds: 15,
      warmUp: false,
      contenders: bothLibraries(raced),
    },
    pinned: {
      title: 'From the return of a pinned leader to the next answer',
      method: `Roles are set with \`isLeader\`, as in egg. The leader is killed and stays away for 0.2 to 4 s. The figure runs from
its successor's \`create()\` until all three followers have an answer.`,
      unit: 'ms',
      better: 'lower',
      limits: { value: 100 },
      warmUp: false,
      contenders: bothLibraries(pinned),
    },
    rolling: {
      title: 'A rolling restart of 4 workers under load',
      method: `Each worker keeps 16 calls of 2 ms in flight. Four times, a new worker starts, then an old one finishes its calls,
closes its client and ends. Whenever an old worker leads, it goes next.`,
      unit: 'failed calls',
      against: [],
      limits: { value: 0 },
      warmUp: false,
      contenders: bothLibraries(rolling),
    },
  },
};
