const { freePort } = require('../../test/support/ports');
const { PEERS, contender, contenders } = require('../programs/contenders');

const ours = (config, work) => contender({ ...PEERS['cluster-baton'], ...config }, work);
const SMALL = { kind: 'small', inFlight: 256 };

function stream(kind, length, spec) {
  const work = { measure: 'streams', kind, length };
  return {
    unit: 'items/s',
    contenders: {
      'cluster-baton': ours({ style: 'stream' }, work),
      ...contenders(['process.send', 'process.send (advanced)'], work),
    },
    ...spec,
  };
}

const overhead = (name, config, method) => ({
  title: `Calls ${name}`,
  method: `${method} Small calls, 256 in flight.`,
  unit: 'calls/s',
  must: 0.75,
  rounds: 9,
  seconds: 0.4,
  contenders: { [name]: ours(config, SMALL), 'plain calls': ours({}, SMALL) },
});

const coalescing =
  coalesce =>
  async ({ fork }) => {
    const port = await freePort();
    const members = await Promise.all([1, 2, 3, 4].map(() => fork(require.resolve('../programs/coalescing'))));
    const everyone = work => Promise.all(members.map(work));
    await everyone(member => member.join(port, coalesce));
    return async () => {
      await everyone(member => member.start(250));
      const upstreamCalls = await members[0].release();
      await everyone(member => member.check());
      return upstreamCalls;
    };
  };

module.exports = {
  title: 'Streams, mirrors and call options',
  order: 4,
  cases: {
    stream: stream('small', 50_000, {
      title: 'A stream of small items',
      method: `An async generator yields 50,000 items, and a follower reads them with \`for await\`. process.send sends the same
generator's items to a callback, one message each, at most 1,024 ahead of the reader.`,
      must: 2,
    }),
    'record-stream': stream('record', 5000, {
      title: 'A stream of 4 KB records',
      method: 'The same, with 5,000 records.',
    }),
    mirror: {
      title: 'Reading a mirror',
      method: 'A follower reads `mirror.value` from 16 mirrors in turn, or makes one small call at a time.',
      unit: 'reads/s',
      must: 100,
      contenders: {
        mirror: ours({}, { measure: 'mirrorReads', kind: 'small' }),
        'a call': ours({}, { kind: 'small', inFlight: 1 }),
      },
    },
    signal: overhead(
      'with a signal',
      { style: 'signal' },
      'Each call goes through a new `withOptions(client, { signal })`, with one shared signal.',
    ),
    timeout: overhead(
      'with a timeout',
      { style: 'timeout' },
      'Each call goes through a new `withOptions(client, { timeout })`.',
    ),
    'method-timeout': overhead(
      "with a method's timeout",
      { echoOptions: { timeout: 5000 } },
      'The method is delegated with `timeout`.',
    ),
    idempotent: overhead(
      'marked idempotent',
      { echoOptions: { idempotent: true } },
      'The method is delegated with `idempotent`.',
    ),
    coalesce: {
      title: '1,000 equal calls at once',
      method: 'Four processes make 250 calls each. The real method answers once all have reached the leader.',
      unit: 'upstream calls',
      against: [],
      limits: { value: 1 },
      contenders: { 'with `coalesce`': coalescing(true), without: coalescing(false) },
    },
  },
};
