const { randomUUID } = require('node:crypto');
const { createClient } = require('@redis/client');
const { openStore } = require('cluster-baton/state');
const { boards, startPeer } = require('../state/support');
const { need, startRedis } = require('../support/servers');
const { startProxy } = require('./proxy');

/** The settings under which a restart loses nothing. */
const DURABLE = ['--appendonly', 'yes', '--appendfsync', 'always'];

const newName = () => randomUUID().slice(0, 13);

/** Processes with different scopes never meet, as if they ran on different hosts. */
const newHost = () => ({ cluster: { scope: newName() } });

/** Runs one command on a connection of its own. */
async function ask({ port }, ...command) {
  const client = createClient({ socket: { host: '127.0.0.1', port, reconnectStrategy: false }, RESP: 2 });
  await client.on('error', () => {}).connect();
  return client.sendCommand(command).finally(() => client.destroy());
}

/** By the server's own count, less the connection that asks. */
const connectionsOf = async server =>
  Number(/connected_clients:(\d+)/.exec(await ask(server, 'INFO', 'clients'))[1]) - 1;

/** One server for the enclosing `describe`. `newPlace()` is a store that nobody has opened yet. */
function useRedis(settings) {
  const redis = { newPlace: () => ({ url: `${redis.url}?prefix=${newName()}`, options: newHost() }) };
  before(async function () {
    need(this, 'redis-server');
    Object.assign(redis, await startRedis(settings));
  });
  after(() => redis.close?.());
  return redis;
}

/** Starts things for the tests of the enclosing `describe`, and ends them after each, the last first. */
function useWorld() {
  const made = [];
  const keep = thing => (made.push(thing), thing);
  before(function () {
    need(this, 'redis-server');
  });
  afterEach(async () => {
    for (const thing of made.splice(0).reverse()) await (thing.close ?? thing.kill).call(thing);
  });
  return {
    keep,
    redis: async settings => keep(await startRedis(settings)),
    proxy: async ({ port }) => keep(await startProxy(port)),
    /** A store on a host of its own, unless `options` name one. Its `errors` are those that it has emitted. */
    async open(url, options) {
      const store = keep(await openStore(url, { documents: { boards }, ...newHost(), ...options }));
      store.errors = [];
      return store.on('error', error => store.errors.push(error));
    },
    /** The same in another process, in whose `run` the scope has `store`. */
    async fork(url, options) {
      const child = keep(startPeer());
      await child.run((scope, ...args) => scope.open(...args), url, { ...newHost(), ...options });
      return child;
    },
  };
}

module.exports = { DURABLE, ask, connectionsOf, newHost, newName, useRedis, useWorld };
