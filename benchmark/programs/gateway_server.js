// A server of documents: this package's gateway, or shared-reducer's own.
const { once } = require('node:events');
const http = require('node:http');
const { context: reducer } = require('json-immutability-helper');
const { Broadcaster, InMemoryModel, ReadWrite, WebsocketHandlerFactory } = require('shared-reducer/backend');
const { WebSocketServer } = require('ws');
const { attachGateway } = require('cluster-baton/gateway');
const { openStore } = require('cluster-baton/state');

const server = http.createServer();
const listen = async () => (await once(server.listen(0, '127.0.0.1'), 'listening'), server.address().port);
const open = url => openStore(url, { documents: { boards: { reducer } } });

exports.lead = url => open(url).then(() => {});

exports.ours = async (url, state) => {
  const store = await open(url);
  await store.documents('boards').create('a', state);
  // shared-reducer has no limit on a client's rate.
  const limits = { rate: 1e9 };
  attachGateway(server, { store, limits, authorize: () => ({ kind: 'boards', id: 'a', permission: 'write' }) });
  return listen();
};

exports.theirs = state => {
  const model = new InMemoryModel();
  model.set('a', state);
  const handle = new WebsocketHandlerFactory(new Broadcaster(model, reducer)).handler({
    accessGetter: () => ({ id: 'a', permission: ReadWrite }),
    acceptWebSocket: socket => socket,
  });
  new WebSocketServer({ server }).on('connection', socket => void handle(socket));
  return listen();
};
