const { fork } = require('node:child_process');
const { once } = require('node:events');
const net = require('node:net');
const { PubSub } = require('cluster-baton/bus');
const { needBroker, startBroker } = require('../support/brokers');
const { freePort } = require('../support/ports');

/** Call in a `describe`. What these functions start is ended after each test, last first. */
function useBuses() {
  const steps = [];
  const defer = step => steps.push(step);
  afterEach(async () => {
    while (steps.length > 0) await steps.pop()();
  });

  /** Buses with one `port` are one host. Without one, this is a host of its own. `events` has each gap and error. */
  async function open(url, options = {}) {
    const bus = Object.assign(new PubSub(url, { port: await freePort(), ...options }), { events: [] });
    bus.on('gap', gap => bus.events.push(gap)).on('error', error => bus.events.push(error));
    defer(() => bus.close());
    await bus.open();
    return bus;
  }

  async function broker(context, kind, options) {
    needBroker(context, kind);
    const server = await startBroker(kind, options);
    defer(() => server.close());
    return server;
  }

  /** A bus in another process. `events` has each `[topic, value]` and gap. */
  async function worker(url, options) {
    const child = fork(require.resolve('../fixtures/bus/worker'));
    const exited = once(child, 'exit');
    const calls = [];
    const call =
      verb =>
      (...args) =>
        new Promise((resolve, reject) => child.send({ id: calls.push({ resolve, reject }) - 1, verb, args }));
    const remote = { child, exited, events: [], kill: () => (child.kill('SIGKILL'), exited) };
    for (const verb of ['subscribe', 'publish', 'close']) remote[verb] = call(verb);
    child.on('message', ({ id, error, event }) => {
      if (event) remote.events.push(event);
      else if (error) calls[id].reject(new Error(error));
      else calls[id].resolve();
    });
    defer(remote.kill);
    await call('open')(url, options);
    return remote;
  }

  return { defer, open, broker, worker };
}

/** Subscribes, and resolves to the array that gathers each `[topic, value]`. */
async function record(bus, pattern) {
  const got = [];
  const { unsubscribe } = await bus.subscribe(pattern, (value, topic) => got.push([topic, value]));
  return Object.defineProperty(got, 'unsubscribe', { value: unsubscribe });
}

/** Resolves once `bus` has had every message that the broker has accepted: a new subscription comes after them. */
async function caughtUp(bus) {
  await (await bus.subscribe('nobody/publishes/here')).unsubscribe();
}

/** A loopback relay to `port`. `intercept(socket, firstChunk)` returns true to keep a connection for itself. */
async function startRelay(port, intercept = () => false) {
  const sockets = new Set();
  const track = socket => {
    sockets.add(socket);
    return socket.on('error', () => {}).on('close', () => sockets.delete(socket));
  };
  const server = net.createServer({ noDelay: true }, near => {
    track(near);
    if (relay.isFrozen) return void near.resume();
    const far = track(net.connect({ port, host: '127.0.0.1', noDelay: true })).on('close', () => near.destroy());
    far.on('data', chunk => relay.isFrozen || (relay.received.push(chunk), near.write(chunk)));
    near.on('close', () => far.destroy());
    near.on(
      'data',
      chunk => relay.isFrozen || (near.bytesRead === chunk.length && intercept(near, chunk)) || far.write(chunk),
    );
  });
  const relay = {
    port: await freePort(),
    /** While set, the relay accepts and reads but passes nothing on, like a dead route. */
    isFrozen: false,
    received: [],
    sockets,
    cut: () => sockets.forEach(socket => socket.destroy()),
    close: () => new Promise(resolve => (server.close(resolve), relay.cut())),
  };
  await once(server.listen(relay.port, '127.0.0.1'), 'listening');
  return relay;
}

const range = length => Array.from({ length }, (_, index) => index);

/** MQTT's matching rule, written the slow and plain way. */
function matches(pattern, topic) {
  const [wanted, levels] = [pattern.split('/'), topic.split('/')];
  if (topic[0] === '$' && ['+', '*', '#'].includes(wanted[0])) return false;
  for (const [index, level] of wanted.entries()) {
    if (level === '#') return true;
    if (index >= levels.length || !['+', '*', levels[index]].includes(level)) return false;
  }
  return wanted.length === levels.length;
}

module.exports = { caughtUp, matches, range, record, startRelay, useBuses };
