// Clients that speak shared-reducer's protocol over `ws`, and so are the same for every server.
const assert = require('node:assert/strict');
const { once } = require('node:events');
const { context: reducer } = require('json-immutability-helper');
const WebSocket = require('ws');
const { throughput } = require('../harness/measure');

const clients = [];
let sent = 0;
let onDelivery = () => {};

async function join(port) {
  const socket = new WebSocket(`ws://127.0.0.1:${port}`);
  const client = { socket, heard: 0, waiting: new Map(), state: JSON.parse((await once(socket, 'message'))[0]).init };
  const keepsState = clients.push(client) === 1;
  socket.on('message', data => {
    const { id, change, error } = JSON.parse(/** @type {Buffer} */ (data).toString());
    if (!change) throw new Error(error ?? 'a frame without a change');
    if (keepsState) client.state = reducer.update(client.state, change);
    client.heard++;
    if (id !== undefined) {
      client.waiting.get(id)();
      client.waiting.delete(id);
    }
    onDelivery();
  });
}

exports.join = async (port, count) => {
  for (let n = 0; n < count; n++) await join(port);
};

/** The clients take turns to write. The clock stops when every client has every change. */
exports.changes = async ({ seconds, inFlight, textLength }) => {
  const [before, start] = [sent, performance.now()];
  const text = 'lorem ipsum '.repeat(textLength).slice(0, textLength);
  const change = () =>
    new Promise(resolve => {
      const id = ++sent;
      const { socket, waiting } = clients[id % clients.length];
      waiting.set(id, resolve);
      const cards = { [`card${id % 20}`]: { text: ['=', `${id} ${text}`] } };
      socket.send(JSON.stringify({ change: { edits: ['+', 1], cards }, id }));
    });
  const latencies = await throughput(change, { seconds, inFlight });
  await new Promise(resolve => (onDelivery = () => clients.every(({ heard }) => heard === sent) && resolve())());
  const elapsed = performance.now() - start;
  onDelivery = () => {};
  assert.equal(clients[0].state.edits, sent);
  return { ...latencies, value: ((sent - before) * clients.length * 1000) / elapsed };
};
