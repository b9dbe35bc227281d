// Builds contenders out of the programs in this folder.
const { freePort } = require('../../test/support/ports');
const { startNats, startRedis } = require('../../test/support/servers');

const LIBRARIES = ['cluster-baton', 'cluster-client'];

/** The contenders of a case that runs alike on both libraries. */
const bothLibraries = contender => Object.fromEntries(LIBRARIES.map(library => [library, contender(library)]));

const brokers = { nats: startNats, redis: startRedis };

/** `config` names a peer and its settings; `work` is what a round does, with `kind` for the values that it sends. */
const contender =
  (config, { measure = 'calls', ...work }) =>
  async ({ fork, defer, seconds }) => {
    const broker = await brokers[config.peer]?.();
    if (broker) defer(() => broker.close());
    const server = await fork(require.resolve('./server'));
    defer(() => server.close());
    const pushes = measure === 'pushes';
    await server.open({ ...config, ...work, pushes, url: broker?.url, port: await freePort() });
    return () => (pushes ? server.pushes({ ...work, seconds }) : server.measure(measure, { ...work, seconds }));
  };

const PEERS = {
  'cluster-baton': { peer: 'cluster', library: 'cluster-baton' },
  'cluster-client': { peer: 'cluster', library: 'cluster-client' },
  'process.send': { peer: 'process_send', serialization: 'json' },
  'process.send (advanced)': { peer: 'process_send', serialization: 'advanced' },
  'birpc on TCP': { peer: 'birpc' },
  NATS: { peer: 'nats' },
  'Redis pub/sub': { peer: 'redis' },
  'bare socket': { peer: 'socket' },
};

/** The named peers, all doing the same work. */
const contenders = (names, work) => Object.fromEntries(names.map(name => [name, contender(PEERS[name], work)]));

/** A process of member.js with the library loaded, which has not yet created its client. */
async function prepareMember(fork, library, options) {
  const member = await fork(require.resolve('./member'));
  await member.prepare(library, options);
  return member;
}

/** `size` processes on a new port, the leader first. With `pinned`, each has `isLeader` set. */
async function startGroup(fork, library, size, { pinned, ...options } = {}) {
  const port = await freePort();
  const prepare = (_, n) => prepareMember(fork, library, { ...options, port, isLeader: pinned && n === 0 });
  const members = await Promise.all(Array.from({ length: size }, prepare));
  const [leader, ...followers] = members;
  await leader.join();
  await Promise.all(followers.map(follower => follower.join()));
  return { port, members, leader, followers };
}

module.exports = { PEERS, bothLibraries, contender, contenders, prepareMember, startGroup };
