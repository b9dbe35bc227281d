const { freePort } = require('../../test/support/ports');
const { PEERS, bothLibraries, contenders } = require('../programs/contenders');

const except = (...names) => Object.keys(PEERS).filter(name => !names.includes(name));
const ALL = except('bare socket');
// With JSON serialization, process.send turns a Buffer into an array of numbers.
const BINARY = except('bare socket', 'process.send');

const calls = (kind, inFlight, spec) => ({ unit: 'calls/s', contenders: contenders(ALL, { kind, inFlight }), ...spec });
const pushes = (kind, burst, spec) => ({
  unit: 'deliveries/s',
  contenders: contenders(ALL, { measure: 'pushes', kind, burst, clients: 3 }),
  ...spec,
});

const startUp = (title, method, contender) => ({
  title,
  method,
  unit: 'ms',
  better: 'lower',
  must: 1,
  rounds: 15,
  contenders: bothLibraries(contender),
});

/** Runs one function of load.js in a process that has done nothing else. */
async function inNewProcess(fork, use) {
  const program = await fork(require.resolve('../programs/load'));
  const ms = await use(program);
  await program.kill();
  return ms;
}

module.exports = {
  title: 'Calls and pushes',
  order: 1,
  about: `One process calls an async method in another, which returns its argument, so each value travels both ways. The
value changes from call to call. Each answer's number is checked, and one answer in 101 is compared in full. "peak MiB"
is the largest Node process's resident memory, and leaves out the brokers.

| Peer | How it is used |
| --- | --- |
| cluster-client | Version 3.7, with its default encoding |
| process.send | One message for each call, with JSON and with advanced serialization |
| birpc on TCP | Lines of JSON, or v8 serialization for Buffers. No call timers, and one tick's writes corked into one |
| NATS | Request-reply through a local nats-server, with JSON or raw bytes, and \`noAsyncTraces\` |
| Redis pub/sub | A channel each way through a local redis-server, with JSON or raw bytes, pipelined, with no command timers |`,
  cases: {
    small: calls('small', 256, {
      title: 'Small calls, 256 in flight',
      method: 'A new object of about 50 bytes for each call, in one of three shapes.',
      must: 2,
      goal: 3,
      chart: true,
    }),
    records: calls('record', 64, {
      title: 'Records of 4 KB, 64 in flight',
      method:
        '512 different registry entries, orders and comment threads of 3 to 5 KB as JSON, nested, with optional fields.',
      must: 2,
      goal: 3,
      chart: true,
    }),
    pushes: pushes('small', 2000, {
      title: 'Pushes to 3 followers',
      method:
        'Small values, at most 4,000 ahead of the slowest follower. Each follower checks that it gets all, in order.',
      must: 2,
      goal: 4,
      chart: true,
    }),
    single: {
      title: 'One call at a time',
      method: 'Small values. The bare socket sends 64 bytes there and back, and encodes nothing.',
      unit: 'calls/s',
      against: ['bare socket'],
      must: 0.85,
      goal: 0.95,
      chart: true,
      rounds: 11,
      seconds: 0.25,
      contenders: contenders(Object.keys(PEERS), { kind: 'small', inFlight: 1 }),
    },
    buffers: {
      title: 'Buffers of 64 KiB, 8 in flight',
      method: 'Random bytes.',
      unit: 'calls/s',
      against: ['process.send (advanced)'],
      must: 1,
      goal: 1.3,
      contenders: contenders(BINARY, { kind: 'buffer', inFlight: 8, binary: true }),
    },
    'new-keys': calls('newKeys', 64, {
      title: 'Maps with ever-new keys, 64 in flight',
      method: 'Objects with 20 keys that no earlier call has used.',
    }),
    'long-text': calls('longText', 32, {
      title: 'Strings of 16 KB, 32 in flight',
      method: 'ASCII text of 12 to 20 KB.',
    }),
    'world-text': calls('worldText', 64, {
      title: 'Non-Latin text, 64 in flight',
      method: 'Nine strings, about 3 KB in all, that mix Chinese, Japanese, Korean, Russian, Greek, Arabic and emoji.',
    }),
    numbers: calls('numbers', 64, {
      title: 'Arrays of 500 numbers, 64 in flight',
      method: 'Half are integers and half are fractions.',
    }),
    'large-records': calls('largeRecord', 2, {
      title: 'Records of 1 MB, 2 in flight',
      method: 'The same kinds of record, with thousands of rows.',
    }),
    'large-buffers': {
      title: 'Buffers of 1 MB, 2 in flight',
      method: 'Random bytes.',
      unit: 'calls/s',
      rounds: 3,
      contenders: contenders(BINARY, { kind: 'largeBuffer', inFlight: 2, binary: true }),
    },
    'record-pushes': pushes('record', 200, {
      title: 'Pushes of 4 KB records to 3 followers',
      method: 'At most 400 ahead of the slowest follower.',
    }),
    require: startUp(
      'Load time',
      'The time of `require` in a new process.',
      library =>
        ({ fork }) =>
        () =>
          inNewProcess(fork, program => program.require(library)),
    ),
    'first-answer': startUp(
      'From `require` to the first answer, as a follower',
      'A new process loads the library, creates a client with default options and a port, and calls a running leader.',
      library =>
        async ({ fork }) => {
          const port = await freePort();
          await (await fork(require.resolve('../programs/load'))).firstAnswer(library, port);
          return () => inNewProcess(fork, program => program.firstAnswer(library, port));
        },
    ),
    'first-answer-leader': startUp(
      'From `require` to the first answer, as the leader',
      'The same, on a free port.',
      library =>
        ({ fork }) =>
        () =>
          inNewProcess(fork, async program => program.firstAnswer(library, await freePort())),
    ),
  },
};
