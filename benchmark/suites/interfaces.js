const assert = require('node:assert');
const { execFile } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { promisify } = require('node:util');
const { bin } = require('../../package.json');
const { PEERS, bothLibraries, contender, startGroup } = require('../programs/contenders');

const SMALL = { kind: 'small', inFlight: 256 };
const RECORDS = { kind: 'record', inFlight: 64 };

/** One way to call, on both libraries. */
const through = (title, method, config, work = SMALL) => ({
  title,
  method,
  unit: 'calls/s',
  must: 1,
  goal: 2,
  contenders: bothLibraries(library => contender({ ...PEERS[library], ...config }, work)),
});

/** cluster-baton in one role, with cluster-client in the other. */
const oldWire = (title, roles, work) => ({
  title,
  method: 'With `allowUnauthenticated`, beside cluster-client in both roles.',
  unit: 'calls/s',
  must: 0.9,
  goal: 1,
  rounds: 9,
  contenders: {
    'cluster-baton': contender({ peer: 'cluster', ...roles, options: { allowUnauthenticated: true } }, work),
    'cluster-client': contender(PEERS['cluster-client'], work),
  },
});
const OLD_LEADER = { leader: 'cluster-client', library: 'cluster-baton' };
const OLD_FOLLOWER = { leader: 'cluster-baton', library: 'cluster-client' };

/** A leader with three followers. `round` gets `flood(follower)`, which asks for more than the leader can do. */
const busy = (round, spec) => ({
  better: 'lower',
  seconds: 1,
  contenders: bothLibraries(library => async ({ fork, seconds }) => {
    const group = await startGroup(fork, library, 4);
    const flood = follower => follower.calls({ method: 'echoAfterWork', inFlight: 1024, seconds });
    return () => round({ ...group, flood, seconds });
  }),
  ...spec,
});

/** Runs Node with `args` while a group of two is running, in a temporary folder that holds no other group. */
const command =
  (args, expected) =>
  async ({ fork, defer }) => {
    const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'baton-bench-'));
    defer(() => fs.rmSync(folder, { recursive: true, force: true }));
    const env = { ...process.env, TMPDIR: folder, TEMP: folder };
    await startGroup(file => fork(file, { env }), 'cluster-baton', 2);
    return async () => {
      const start = performance.now();
      const { stdout } = await promisify(execFile)(process.execPath, args, { env });
      const ms = performance.now() - start;
      assert.match(stdout, expected);
      return ms;
    };
  };
const BATON = path.join(__dirname, '../..', bin.baton);

module.exports = {
  title: 'Every way to call',
  order: 5,
  about:
    'Unless a title says otherwise, one follower makes small calls with 256 in flight. Records are 4 KB, with 64 in flight.',
  cases: {
    promise: through('Promises', 'An async method.', {}),
    callback: through('Callbacks', 'The caller passes a callback, and the real method takes one.', {
      style: 'callback',
    }),
    generator: through('Generators', 'A generator method, yielded under `co`.', { style: 'generator' }),
    'one-way': through(
      'One-way calls',
      'After each 100, a call checks how many the leader has run. Four such groups are in flight.',
      {},
      { measure: 'oneWay', kind: 'small', inFlight: 4 },
    ),
    'api-client': through('APIClientBase', 'A method of a subclass calls `this._client`.', { style: 'apiClient' }),
    'single-mode': through('Single mode', 'One process, with no socket.', {
      local: true,
      options: { singleMode: true },
    }),
    leader: through("The leader's own calls", 'The calling process leads.', { local: true }),
    transcode: through('A custom transcode', 'Both libraries get a `transcode` that uses JSON.', {
      style: 'transcode',
    }),
    'transcode-records': through(
      'A custom transcode, with records',
      'The same `transcode`.',
      { style: 'transcode' },
      RECORDS,
    ),
    'old-leader': oldWire('Following a cluster-client leader', OLD_LEADER, SMALL),
    'old-follower': oldWire('Leading a cluster-client follower', OLD_FOLLOWER, SMALL),
    'old-leader-records': oldWire('Following a cluster-client leader, with records', OLD_LEADER, RECORDS),
    fairness: busy(
      async ({ followers, flood }) => {
        const rates = (await Promise.all(followers.map(flood))).map(({ value }) => value);
        return { value: Math.max(...rates) / Math.min(...rates), 'calls/s': rates.reduce((a, b) => a + b) };
      },
      {
        title: 'A busy leader: even shares',
        method: "Three followers each keep 1,024 calls in flight, and each call takes 20 µs of the leader's CPU.",
        unit: 'fastest / slowest follower',
        against: [],
        limits: { value: 1.5 },
      },
    ),
    bystander: busy(
      async ({ followers: [quiet, ...others], flood, seconds }) => {
        const [latency] = await Promise.all([quiet.calls({ seconds }), ...others.map(flood)]);
        return { value: latency['p99 ms'], 'p50 ms': latency['p50 ms'] };
      },
      {
        title: "A busy leader: a quiet follower's wait",
        method: 'Two followers flood the leader in the same way, while the third makes one call at a time.',
        unit: 'p99 ms',
        must: 1,
      },
    ),
    timers: busy(
      async ({ leader, followers, flood, seconds }) =>
        (await Promise.all([leader.timerLateness(seconds), ...followers.map(flood)]))[0],
      {
        title: 'A busy leader: its own timers',
        method: 'How late a 5 ms timer fires in the leader while three followers flood it.',
        unit: 'p99 ms',
        must: 1,
      },
    ),
    command: {
      title: "The command's start-up",
      method: `From the start of the process to its exit, with one group of two processes running. \`baton status\` also waits
250 ms between two readings, to measure the call rate.`,
      unit: 'ms',
      better: 'lower',
      against: ['node -e 0'],
      rounds: 15,
      contenders: {
        'baton --help': command([BATON, '--help'], /status/),
        'baton status': command([BATON, 'status'], /benchmark/),
        'node -e 0': command(['-e', '0'], /^$/),
      },
    },
  },
};
