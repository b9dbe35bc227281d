const { randomUUID } = require('node:crypto');
const { joinMesh } = require('cluster-baton/mesh');
const { filePlace } = require('../state/support');
const { freePort } = require('../support/ports');
const { Child } = require('../support/processes');
const { until } = require('../support/until');

/**
 * A place is `{ url, options?, optionsOf?, close? }`: a mesh that nobody has joined yet. `optionsOf(n)` gives further
 * options for the nth peer of a test, which can spread the peers over several hosts.
 */
async function mpmPlace() {
  return { url: `mpm:${randomUUID()}`, options: { cluster: { port: await freePort() } } };
}

/** Gives each test of the enclosing `describe` a new place, and closes whatever joined it. */
function useMesh(newPlace = async () => filePlace()) {
  let peers;
  let children;
  let joined;
  const optionsFor = (clientId, options) => ({
    application: 'app',
    clientId,
    ...here.options,
    ...here.optionsOf?.(joined++),
    ...options,
  });
  const here = {
    /** A peer in this process, with lists of the `messages` and `jobs` that it gets unless `listen` is false. */
    async join(clientId, { listen = true, ...options } = {}) {
      const peer = await joinMesh(here.url, optionsFor(clientId, options));
      peers.push(peer);
      if (!listen) return peer;
      Object.assign(peer, { messages: [], jobs: [] });
      return peer.on('message', each => peer.messages.push(each)).on('queueMessage', each => peer.jobs.push(each));
    },
    /** A peer in another process, in whose `run` the scope has `peer` and `jobs`. */
    async fork(clientId, { operations, ...options } = {}) {
      const child = new Child(require.resolve('../fixtures/mesh/peer'));
      children.push(child);
      await child.run((scope, ...args) => scope.join(...args), here.url, optionsFor(clientId, options), operations);
      return child;
    },
  };
  beforeEach(async () => {
    [peers, children, joined] = [[], [], 0];
    Object.assign(here, await newPlace());
  });
  afterEach(async () => {
    for (const child of children) child.resume();
    for (const peer of peers.reverse()) await peer.close();
    await Promise.all(children.map(child => child.kill()));
    await here.close?.();
  });
  return here;
}

const where = (path, op, value) => ({ ops: [{ path, op, to: { value } }] });
const idsOf = clients => clients.map(({ clientId }) => clientId);
const payloadsOf = messages => messages.map(({ payload }) => payload);
const range = length => Array.from({ length }, (_, n) => n);

/** Resolves to the list, once it has `count` items. */
async function filled(list, count) {
  await until(() => list.length >= count, `${count} items`);
  return list;
}

module.exports = { filePlace, filled, idsOf, mpmPlace, payloadsOf, range, useMesh, where };
