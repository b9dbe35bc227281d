const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');

const SERVER = require.resolve('../programs/gateway_server');
const CLIENTS = 50;
const BOARD = {
  edits: 0,
  cards: Object.fromEntries(Array.from({ length: 20 }, (_, n) => [`card${n}`, { text: '', votes: n }])),
};

const onFile =
  role =>
  async ({ fork, defer }) => {
    const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'baton-gateway-'));
    defer(() => fs.rmSync(folder, { recursive: true, force: true }));
    if (role === 'follower') await (await fork(SERVER)).lead(`file:${folder}`);
    return (await fork(SERVER)).ours(`file:${folder}`, BOARD);
  };

const SERVERS = {
  'cluster-baton, file:, in a follower': onFile('follower'),
  'cluster-baton, file:, in the leader': onFile('leader'),
  'cluster-baton, memory:': async ({ fork }) => (await fork(SERVER)).ours('memory:', BOARD),
  'shared-reducer': async ({ fork }) => (await fork(SERVER)).theirs(BOARD),
};

function delivery(work, spec) {
  const contender = serve => async context => {
    const clients = await context.fork(require.resolve('../programs/gateway_clients'));
    await clients.join(await serve(context), CLIENTS);
    return () => clients.changes({ ...work, seconds: context.seconds });
  };
  const contenders = Object.fromEntries(Object.entries(SERVERS).map(([name, serve]) => [name, contender(serve)]));
  return { unit: 'deliveries/s', against: ['shared-reducer'], contenders, ...spec };
}

module.exports = {
  title: 'The WebSocket gateway',
  about: `${CLIENTS} clients in one process share a document, in shared-reducer's protocol, and take turns to change it.
A delivery is one change parsed by one client. shared-reducer's server keeps the document in memory; a \`file:\` store
writes each change to disk before anyone sees it. The gateway's limit on rate is lifted, as shared-reducer has none.
The latency is from sending a change to its confirmation.`,
  cases: {
    changes: delivery(
      { inFlight: CLIENTS, textLength: 20 },
      {
        title: `Document changes delivered to ${CLIENTS} WebSocket clients`,
        method: `Changes of about 100 bytes, ${CLIENTS} in flight: one for each client.`,
        must: 2,
      },
    ),
    large: delivery(
      { inFlight: CLIENTS, textLength: 2000 },
      { title: 'Changes of 2 KB', method: 'The same, with 2,000 characters of text in each change.' },
    ),
    single: delivery(
      { inFlight: 1, textLength: 20 },
      {
        title: 'One change at a time',
        method: 'Each small change waits for the one before it, so there is nothing to gather into one write.',
      },
    ),
  },
};
