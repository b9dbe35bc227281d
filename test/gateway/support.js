const { randomUUID } = require('node:crypto');
const { once } = require('node:events');
const http = require('node:http');
const net = require('node:net');
const { context } = require('json-immutability-helper');
const listCommands = require('json-immutability-helper/commands/list');
const { OnlineScheduler, SharedReducer } = require('shared-reducer/frontend');
const WebSocket = require('ws');
const { connect } = require('cluster-baton/browser');
const { attachGateway } = require('cluster-baton/gateway');
const { openStore } = require('cluster-baton/state');
const { until } = require('../support/until');

const reducer = context.with(listCommands);
const START = { count: 0, list: [] };
const DOCUMENT = { kind: 'boards', id: 'a', permission: 'write' };
const GRANT = { ...DOCUMENT, tree: { write: ['open'] } };
const add = n => ({ count: ['+', n] });

const steps = [];
const defer = step => void steps.push(step);
/** For `afterEach`. */
async function cleanUp() {
  while (steps.length > 0) await steps.pop()();
}

async function listen(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => server.close());
  return server.address().port;
}

/** A store with the document "a", and a gateway to it. */
async function serve({ validate, storeUrl = `memory:${randomUUID()}`, storeOptions, ...options } = {}) {
  const store = await openStore(storeUrl, { documents: { boards: { reducer, validate } }, ...storeOptions });
  defer(() => store.close());
  const boards = store.documents('boards');
  await boards.create('a', START);
  const server = http.createServer();
  const gateway = attachGateway(server, { store, authorize: () => GRANT, ...options });
  const [errors, refusals] = [[], []];
  gateway.on('error', error => errors.push(error)).on('refusal', error => refusals.push(error));
  const port = await listen(server);
  defer(() => gateway.close());
  return { store, boards, server, gateway, port, url: `ws://127.0.0.1:${port}`, errors, refusals };
}

/** A bare WebSocket. `next()` gives the frames in order, as text; `json()` parses them. */
async function raw(url, { protocol, ...options } = {}) {
  const socket = new WebSocket(url, protocol, options);
  const frames = [];
  socket.on('message', data => frames.push(/** @type {Buffer} */ (data).toString())).on('error', () => {});
  const closed = new Promise(resolve => socket.on('close', (code, reason) => resolve([code, String(reason)])));
  defer(() => socket.terminate());
  await once(socket, 'open');
  const next = () => until(() => frames.shift(), 'a frame');
  const json = async () => JSON.parse(await next());
  const send = frame =>
    socket.send(typeof frame === 'string' || Buffer.isBuffer(frame) ? frame : JSON.stringify(frame));
  return { socket, frames, closed, next, json, send, ask: frame => (send(frame), json()) };
}

/** The same, once it has had the document. */
async function joined(url, options) {
  const client = await raw(url, options);
  client.init = (await client.json()).init;
  return client;
}

/** A bare WebSocket that has been welcomed in the browser client's protocol. */
async function greeted(url, hello = {}) {
  const client = await raw(url, { protocol: 'baton.1' });
  client.send({ key: randomUUID(), ...hello });
  while (!client.welcome) Object.assign(client, await client.json());
  return client;
}

async function browser(url, options) {
  const client = await connect(url, { reducer, WebSocket, ...options });
  defer(() => client.close());
  return client;
}

/** The real shared-reducer frontend. `log` has its events, and `events` those that came with changes. */
function frontend(connection, options) {
  const previous = Object.getOwnPropertyDescriptor(globalThis, 'WebSocket');
  globalThis.WebSocket = WebSocket;
  const client = new SharedReducer(reducer, connection, { scheduler: new OnlineScheduler(() => 20, 5000), ...options });
  Object.assign(client, { log: [], events: [], ready: () => until(() => client.getState()) });
  for (const type of ['connected', 'disconnected', 'warning', 'rejected']) {
    client.addEventListener(type, ({ detail }) => client.log.push([type, detail?.reason ?? detail?.message]));
  }
  client.addStateListener((_state, events) => client.events.push(...events));
  defer(() => {
    client.close();
    if (previous) Object.defineProperty(globalThis, 'WebSocket', previous);
    else delete globalThis.WebSocket;
  });
  return client;
}

/** A network that can fail. After `deafen`, what the server sends on the present connections is lost. */
async function network(port) {
  const pairs = new Set();
  const link = {
    port,
    isDown: false,
    deafen: () => pairs.forEach(pair => (pair.isDeaf = true)),
    cut: () => pairs.forEach(pair => pair.end()),
  };
  const server = net.createServer({ noDelay: true }, near => {
    if (link.isDown) return near.destroy();
    const far = net.connect({ port: link.port, host: '127.0.0.1', noDelay: true });
    const pair = { end: () => pairs.delete(pair) && [near, far].forEach(socket => socket.destroy()) };
    pairs.add(pair);
    near.on('error', pair.end).on('close', pair.end).pipe(far);
    far.on('error', pair.end).on('end', () => near.end());
    far.on('data', data => pair.isDeaf || near.write(data));
  });
  link.url = `ws://127.0.0.1:${await listen(server)}`;
  defer(link.cut);
  return link;
}

module.exports = {
  DOCUMENT,
  GRANT,
  START,
  add,
  reducer,
  browser,
  cleanUp,
  defer,
  frontend,
  greeted,
  joined,
  listen,
  network,
  raw,
  serve,
};
