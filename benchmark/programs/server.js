// The serving side of any peer in peers/. It forks its own clients, because process.send needs them to be its children.
const { setImmediate: nextTurn } = require('node:timers/promises');
const { fork } = require('../harness/fork');
const { peakMemory } = require('../harness/measure');
const { values } = require('./values');

let server;
let clients;
let payloads;
let pushed = 0;
const cleanup = [];

exports.open = async config => {
  const forkClient = () =>
    fork(require.resolve('./client'), { serialization: config.serialization ?? 'json' }, step => cleanup.push(step));
  payloads = config.pushes && values(config.kind);
  clients = await Promise.all(Array.from({ length: config.clients ?? 1 }, forkClient));
  server = await require(`./peers/${config.peer}`).serve(
    config,
    clients.map(client => client.child),
  );
  await Promise.all(clients.map(client => client.open(config)));
};

exports.close = () => Promise.all(cleanup.map(step => step()));

async function withMemory(figures) {
  const peaks = await Promise.all(clients.map(client => client.peakMemory()));
  return { ...figures, 'peak MiB': Math.max(peakMemory(), ...peaks) };
}

/** Runs one of client.js's measurements. */
exports.measure = async (name, options) => withMemory(await clients[0][name](options));

/** Pushes in bursts, 100 to a turn of the event loop. Each burst waits until every client has the one before last. */
exports.pushes = async ({ seconds, burst }) => {
  const start = performance.now();
  const first = pushed;
  let previous;
  do {
    for (let i = 1; i <= burst; i++) {
      server.push(payloads.make(pushed++));
      if (i % 100 === 0) await nextTurn();
    }
    const delivered = Promise.all(clients.map(client => client.hasHeard(pushed)));
    await previous;
    previous = delivered;
  } while (performance.now() - start < seconds * 1000);
  await previous;
  return withMemory({ value: ((pushed - first) * clients.length * 1000) / (performance.now() - start) });
};
