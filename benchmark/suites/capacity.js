const { bothLibraries, startGroup } = require('../programs/contenders');

const OURS = 'cluster-baton';

/** What `work` adds to the live memory of a leader and its follower, after `warmUp` has filled their tables. */
const growth =
  (library, warmUp, work) =>
  ({ fork, quick }) =>
  async () => {
    const { members, followers } = await startGroup(fork, library, 2);
    const measure = () => Promise.all(members.map(member => member.liveMemory()));
    await warmUp(followers[0]);
    const before = await measure();
    await work(followers[0], quick ? 0.1 : 1);
    const [leader, follower] = (await measure()).map((mib, n) => mib - before[n]);
    return { value: Math.max(leader, follower), 'leader MiB': leader, 'follower MiB': follower };
  };

const flat = spec => ({ unit: 'MiB gained', against: [], limits: { value: 2 }, rounds: 1, warmUp: false, ...spec });

const paused =
  library =>
  ({ fork }) =>
  async () => {
    const {
      leader,
      followers: [follower],
    } = await startGroup(fork, library, 2);
    await follower.listen();
    await follower.hear(await leader.push('record', 1000));
    const before = await leader.liveMemory();
    await follower.kill('SIGSTOP');
    const last = await leader.push('record', 25000);
    const after = await leader.liveMemory();
    await follower.kill('SIGCONT');
    await follower.hear(last);
    return after - before;
  };

async function microseconds(work) {
  const start = performance.now();
  await work();
  return (performance.now() - start) * 1000;
}

const followers =
  count =>
  async ({ fork }) => {
    const group = await startGroup(fork, OURS, count + 1);
    const everyone = work => Promise.all(group.followers.map(work));
    await everyone(follower => follower.listen());
    return async () => {
      const before = await group.leader.cpuMicroseconds();
      await everyone(follower => follower.calls({ count: 500, inFlight: 16 }));
      const last = await group.leader.push('small', 500);
      await everyone(follower => follower.hear(last));
      return ((await group.leader.cpuMicroseconds()) - before) / count;
    };
  };

const channels =
  count =>
  async ({ fork }) => {
    const {
      leader,
      followers: [follower],
    } = await startGroup(fork, OURS, 2, { pinned: true });
    async function work() {
      await leader.openChannels(count);
      await follower.openChannels(count);
      await follower.callChannels(20);
      await follower.closeChannels();
      await leader.closeChannels();
    }
    return async () => (await microseconds(work)) / count;
  };

const subscriptions =
  count =>
  async ({ fork }) => {
    const {
      followers: [follower],
    } = await startGroup(fork, OURS, 2);
    return async () => (await microseconds(() => follower.subscribeMany(count))) / count;
  };

/** Repeats a round `times` times, and gives the mean. */
const repeated = (setUp, times) => async context => {
  const round = await setUp(context);
  return async () => {
    let total = 0;
    for (let i = 0; i < times; i++) total += await round();
    return total / times;
  };
};

/**
 * The cost of each item at a large size against a small one: a quadratic cost gives a ratio near 0.1. The small size
 * runs until it has done as much work as the large one, so that the compiler has warmed both alike.
 */
function linear(noun, [large, small], contender, spec) {
  const name = size => `${size.toLocaleString('en-US')} ${noun}`;
  return {
    title: name(large),
    better: 'lower',
    must: 0.5,
    rounds: 7,
    contenders: { [name(large)]: contender(large), [name(small)]: repeated(contender(small), large / small) },
    ...spec,
  };
}

module.exports = {
  title: 'Memory and scale',
  order: 3,
  about: `Memory is the heap and Buffers that are left after a full collection. The scale cases compare the cost of one item in a
large group with its cost in a small one, so a linear cost gives about 1x.`,
  cases: {
    calls: flat({
      title: 'Memory over 10 million calls',
      method: 'Small calls, 256 in flight, after 200,000 to warm up.',
      contenders: {
        [OURS]: growth(
          OURS,
          follower => follower.calls({ count: 200_000, inFlight: 256 }),
          (follower, share) => follower.calls({ count: 10_000_000 * share, inFlight: 256 }),
        ),
      },
    }),
    publications: flat({
      title: 'Memory over 200,000 distinct publications',
      method: 'Measured after 40,000 others, which fill the table of 20,000 that is kept for replay.',
      contenders: bothLibraries(library =>
        growth(
          library,
          follower => follower.publish(40_000),
          (follower, share) => follower.publish(200_000 * share),
        ),
      ),
    }),
    cycles: flat({
      title: 'Memory over 1,000 connect and close cycles',
      method: 'Each cycle creates a follower, subscribes, calls and closes. Measured after 200 cycles.',
      contenders: {
        [OURS]: growth(
          OURS,
          follower => follower.cycle(200),
          (follower, share) => follower.cycle(1000 * share),
        ),
      },
    }),
    paused: flat({
      title: 'What a paused follower costs the leader',
      method: `A subscriber is stopped with SIGSTOP while the leader pushes 25,000 records of 4 KB. Once resumed, it must get the
last one. The limit is the queue's bound of 16 MiB, plus the 2 MiB that the other memory cases allow.`,
      limits: { value: 18 },
      contenders: bothLibraries(paused),
    }),
    followers: linear('followers', [64, 8], followers, {
      method: "Each follower makes 500 calls and gets 500 pushes. The figure is the leader's CPU time.",
      unit: 'µs a follower',
    }),
    channels: linear('channels', [100, 10], channels, {
      method: 'Two processes open every channel on one port, make 20 calls on each, and close them.',
      unit: 'µs a channel',
    }),
    subscriptions: linear('subscriptions', [10_000, 1000], subscriptions, {
      method: 'A follower subscribes to new keys, gets the first value of each, and unsubscribes.',
      unit: 'µs a subscription',
    }),
  },
};
