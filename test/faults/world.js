const { once } = require('node:events');
const fs = require('node:fs');
const net = require('node:net');
const os = require('node:os');
const path = require('node:path');
const { freePort } = require('../support/ports');
const { Child } = require('../support/processes');
const { until } = require('../support/until');

const PEER = require.resolve('../fixtures/faults/peer');
const HOST = '127.0.0.1';
const FEW_DESCRIPTORS = { execPath: 'sh', execArgv: ['-c', 'ulimit -n 128 && exec "$@"', 'sh', process.execPath] };

/** A child that runs fixtures/faults/peer.js. Its methods act on the client that it made last. */
class Peer extends Child {
  create(options) {
    return this.run(({ create }, options) => void create(options), options);
  }

  ready() {
    return this.run(({ client }) => client.ready());
  }

  /** Makes a client and waits until it is ready. */
  async join(options) {
    await this.run(({ create }, options) => create(options).ready(), options);
    return this;
  }

  call(method, ...args) {
    return this.run(({ client }, method, args) => client[method](...args), method, args);
  }

  /** Each value is told as `push`. */
  subscribe(reg) {
    return this.run(({ client, tell }, reg) => void client.subscribe(reg, value => tell('push', value)), reg);
  }

  behave(changes) {
    return this.run(({ conduct }, changes) => void Object.assign(conduct, changes), changes);
  }

  openGate() {
    return this.run(({ gates }) => void gates.emit('open'));
  }

  /** For one spawned with `fewDescriptors`. The kernel then accepts connections for it, and Node hangs up on each. */
  useUpDescriptors() {
    return this.run(({ require, held }) => {
      try {
        for (;;) held.push(require('node:fs').openSync('/dev/null'));
      } catch (error) {
        if (error.code !== 'EMFILE') throw error;
      }
    });
  }

  freeDescriptors() {
    return this.run(({ require, held }) => held.splice(0).forEach(fd => require('node:fs').closeSync(fd)));
  }

  report() {
    return this.run(({ cluster, client }) => cluster.status(client));
  }

  close() {
    return this.run(({ cluster, client }) => cluster.close(client));
  }
}

/** One test's port, temporary folder, journal, processes and sockets. */
class World {
  #cleanups = [];

  async open() {
    this.port = await freePort();
    this.root = fs.mkdtempSync(path.join(os.tmpdir(), 'baton-faults-'));
    this.tmp = path.join(this.root, 'tmp');
    this.userFolder = path.join(this.tmp, `cluster-baton-${process.getuid()}`);
    this.journalFile = path.join(this.root, 'journal');
    fs.mkdirSync(this.tmp);
    fs.writeFileSync(this.journalFile, '');
  }

  async close() {
    await Promise.all(this.#cleanups.splice(0).map(cleanup => cleanup()));
    fs.rmSync(this.root, { recursive: true });
  }

  /** `options` are the defaults of its clients. */
  spawn({ library = 'cluster-baton', options = { port: this.port }, env, fewDescriptors, ...rest } = {}) {
    const own = { TMPDIR: this.tmp, JOURNAL: this.journalFile, LIBRARY: library, OPTIONS: JSON.stringify(options) };
    const peer = new Peer(PEER, { ...(fewDescriptors && FEW_DESCRIPTORS), ...rest, env: { ...own, ...env } });
    this.#cleanups.push(() => peer.kill());
    return peer;
  }

  /** Processes that have loaded, and have no client yet. */
  spawnMany(count, how) {
    const peers = Array.from({ length: count }, () => this.spawn(how));
    return Promise.all(peers.map(peer => peer.run(() => {}).then(() => peer)));
  }

  /** One ready client for each set of options. They join in turn, so the first leads. */
  async group(...optionSets) {
    const peers = await this.spawnMany(optionSets.length);
    for (const [index, peer] of peers.entries()) await peer.join(optionSets[index]);
    return peers;
  }

  /** The entries of these kinds, oldest first. */
  journal(...kinds) {
    const lines = fs.readFileSync(this.journalFile, 'utf8').split('\n').slice(0, -1);
    return lines.map(line => JSON.parse(line)).filter(({ what }) => kinds.includes(what));
  }

  /** The values noted as `what`, by one peer if given. */
  noted(what, peer) {
    return this.journal(what)
      .filter(({ pid }) => !peer || pid === peer.pid)
      .map(({ value }) => value);
  }

  /** The grants recorded in the user's folder. */
  grants() {
    const folder = path.join(this.userFolder, String(this.port));
    const files = fs.existsSync(folder) ? fs.readdirSync(folder).filter(file => file.endsWith('.json')) : [];
    return files.map(file => JSON.parse(fs.readFileSync(path.join(folder, file)))).filter(record => record.channel);
  }

  untilNoted(what, count = 1, peer) {
    return until(() => this.noted(what, peer).length >= count, `${count} of ${what} in the journal`);
  }

  /** Another program on a port. `server.accepted` counts its connections, and `server.stop()` frees the port. */
  async squat(onSocket, port = this.port) {
    const sockets = new Set();
    const server = net.createServer(socket => {
      server.accepted++;
      sockets.add(socket.on('error', () => {}));
      onSocket(socket);
    });
    server.accepted = 0;
    server.stop = () => {
      for (const socket of sockets) socket.destroy();
      return new Promise(resolve => server.close(resolve));
    };
    this.#cleanups.push(server.stop);
    await once(server.listen(port, HOST), 'listening');
    return server;
  }

  /** A bare socket to the port. `socket.gone` resolves, once it has closed, to all that it received. */
  async connect() {
    const socket = net.connect(this.port, HOST);
    const chunks = [];
    socket.on('data', chunk => chunks.push(chunk)).on('error', () => {});
    socket.gone = new Promise(resolve => socket.on('close', () => resolve(Buffer.concat(chunks))));
    this.#cleanups.push(() => socket.destroy());
    await once(socket, 'connect');
    return socket;
  }
}

/** A world that is made anew for each test of the enclosing suite. */
function useWorld() {
  const world = new World();
  beforeEach(() => world.open());
  afterEach(() => world.close());
  return world;
}

/** A packet in cluster-client's format, written without the code under test. */
function packet(json, body = Buffer.alloc(0), declaredBodyLength = body.length) {
  const text = Buffer.from(typeof json === 'string' ? json : JSON.stringify(json));
  const header = Buffer.alloc(24);
  header[0] = 1;
  header.writeUInt32BE(text.length, 16);
  header.writeUInt32BE(declaredBodyLength, 20);
  return Buffer.concat([header, text, body]);
}

const range = count => Array.from({ length: count }, (_, index) => index);

/** Resolves to the error with which `promise` rejects. */
const failure = promise =>
  promise.then(
    value => Promise.reject(new Error(`expected a rejection, not ${JSON.stringify(value)}`)),
    error => error,
  );

module.exports = { failure, packet, range, useWorld };
