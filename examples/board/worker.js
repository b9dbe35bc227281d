// Every worker serves the page and a gateway. One of them also leads the store, and any can be killed.
const { createHash, timingSafeEqual } = require('node:crypto');
const fs = require('node:fs');
const http = require('node:http');
const path = require('node:path');
const { attachGateway } = require('cluster-baton/gateway');
const { openStore } = require('cluster-baton/state');
const { reducer, validate } = require('./board');

const digest = text => createHash('sha256').update(text).digest();

async function serve({ port, data, key, script }) {
  const store = await openStore(`file:${data}`, {
    name: String(process.pid),
    documents: { boards: { reducer, validate } },
  });
  await store
    .documents('boards')
    .create('main', { cards: [] })
    .catch(error => error.code === 'DOCUMENT_EXISTS' || Promise.reject(error));

  const files = new Map([
    ['/', ['text/html', fs.readFileSync(path.join(__dirname, 'index.html'))]],
    ['/page.css', ['text/css', fs.readFileSync(path.join(__dirname, 'page.css'))]],
    ['/page.js', ['text/javascript', script]],
  ]);
  const server = http.createServer((request, response) => {
    const [type, body] = files.get(request.url) ?? [];
    if (!body) return response.writeHead(404).end();
    const headers = { 'content-type': `${type}; charset=utf-8`, 'content-security-policy': "default-src 'self'" };
    response.writeHead(200, headers).end(body);
  });

  const gateway = attachGateway(server, {
    store,
    path: '/live',
    // Whoever has the link may edit the board, and see which workers are running.
    authorize: async ({ readToken }) =>
      timingSafeEqual(digest(await readToken()), digest(key)) && {
        kind: 'boards',
        id: 'main',
        permission: 'write',
        tree: { read: ['server'] },
      },
  });

  const announce = () => store.isLeader && store.tree.set('server/leader', store.name).catch(console.error);
  store.on('stale', stale => stale || announce());
  await Promise.all([announce(), store.tree.link('server/workers')]);
  server.listen(port, '127.0.0.1');

  async function stop() {
    server.close();
    await gateway.close();
    await store.close();
    process.exit(0);
  }
  process.on('SIGINT', stop).on('SIGTERM', stop);
}

process.once('message', serve).send('settings, please');
