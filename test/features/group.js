const { once } = require('node:events');
const path = require('node:path');
const { connect } = require('../fixtures/features/upstream.js');
const { scratch } = require('../support/install.js');
const { freePort } = require('../support/ports.js');
const { Child } = require('../support/processes.js');
const { until } = require('../support/until.js');

const ROLES = ['leader', 'follower', 'single'];

/** Gives each test of the enclosing suite a port and a TMPDIR of its own, and ends what the test started. */
function useGroup() {
  let children, clients, outerTmp;
  const group = {
    /** A process with no client yet. */
    spawn() {
      const child = new Child(path.join(__dirname, '../fixtures/features/member.js'));
      children.push(child);
      return child;
    },
    /** A process whose `scope.client` is ready. */
    async child(options, ...args) {
      const child = group.spawn();
      const join = (scope, options, args) => (scope.client = scope.connect(options, ...args)).ready();
      await child.run(join, { port: group.port, ...options }, args);
      return child;
    },
    own(client) {
      clients.push(client);
      return client;
    },
    /** A ready client in this process. */
    async client(options) {
      const client = group.own(connect({ port: group.port, ...options }));
      await client.ready();
      return client;
    },
    /** A ready client in `role`. A follower's leader is another process, `group.leader`. */
    async clientAs(role, options) {
      if (role === 'follower') group.leader ??= await group.child(options);
      return group.client({ singleMode: role === 'single', ...options });
    },
  };
  beforeEach(async () => {
    [children, clients, outerTmp] = [[], [], process.env.TMPDIR];
    Object.assign(group, { port: await freePort(), leader: undefined });
    process.env.TMPDIR = scratch('group');
  });
  afterEach(async () => {
    await Promise.all(children.map(child => child.kill()));
    await Promise.all(clients.map(client => client.close()));
    if (outerTmp === undefined) delete process.env.TMPDIR;
    else process.env.TMPDIR = outerTmp;
  });
  return group;
}

function inEveryRole(define) {
  for (const role of ROLES) describe(`as ${role}`, () => define(role));
}

/** Waits until the real client has made this note. */
function noted(client, note) {
  return until(async () => (await client.notes()).includes(note), `the note "${note}"`);
}

async function collect(stream, items = []) {
  for await (const item of stream) items.push(item);
  return items;
}

/** Kills the leader, and waits until `client` has another. */
async function failOver(leader, client) {
  await Promise.all([once(client, 'cluster:leader'), leader.kill()]);
}

module.exports = { collect, failOver, inEveryRole, noted, useGroup };
