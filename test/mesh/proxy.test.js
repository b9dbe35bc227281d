const assert = require('node:assert/strict');
const { once } = require('node:events');
const http = require('node:http');
const { text } = require('node:stream/consumers');
const { mpmPlace, useMesh, where } = require('./support');

describe('proxy', () => {
  const mesh = useMesh(mpmPlace);
  const servers = [];
  let caller;
  let seen;

  async function serve(clientId, metadata, base = '') {
    const server = http.createServer(async (request, response) => {
      const { method, url, headers } = request;
      seen.push(url);
      if (url === '/silent') return;
      if (url === '/endless') return void response.write('start');
      if (url === '/hang-up') return void request.socket.destroy();
      if (url === '/moved') return void response.writeHead(302, { location: '/elsewhere' }).end();
      const echo = {
        clientId,
        method,
        url,
        type: headers['content-type'],
        tag: headers.tag,
        body: await text(request),
      };
      response.writeHead(url === '/teapot' ? 418 : 200).end(JSON.stringify(echo));
    });
    servers.push(server);
    await once(server.listen(0, '127.0.0.1'), 'listening');
    await mesh.join(clientId, { metadata, address: `http://127.0.0.1:${server.address().port}${base}` });
    return server.address().port;
  }
  const echo = async (query, request) => (await caller.proxy(query, request)).json();

  beforeEach(async () => {
    seen = [];
    caller = await mesh.join('caller', { metadata: { load: 0 } });
  });
  afterEach(() => servers.splice(0).forEach(server => server.close().closeAllConnections()));

  it('calls the address of a matching peer that has one', async () => {
    await serve('a', { load: 5 });
    await serve('b', { load: 2 }, '/api/');
    const request = { method: 'patch', route: '/x?y=1', headers: { tag: 't' }, body: { n: 1 } };
    const expected = { clientId: 'b', method: 'PATCH', url: '/api/x?y=1', type: 'application/json', tag: 't' };
    assert.deepEqual(await echo({ selector: { $min: 'load' } }, request), { ...expected, body: '{"n":1}' });
    const bytes = await echo({ clientId: 'a' }, { method: 'PUT', route: 'y', body: Buffer.from('raw') });
    assert.deepEqual(bytes, { clientId: 'a', method: 'PUT', url: '/y', body: 'raw' });
    assert.equal((await caller.proxy({ clientId: 'a' }, { route: '/teapot' })).status, 418);
    await assert.rejects(echo(where('/load', '$eq', 0), { route: '/' }), { code: 'NO_ROUTE', message: /address/ });
  });

  it('returns a redirect and does not follow it', async () => {
    await serve('a');
    const { status, headers } = await caller.proxy({}, { route: '/moved' });
    assert.deepEqual([status, headers.get('location'), seen], [302, '/elsewhere', ['/moved']]);
  });

  it('keeps a route under the address', async () => {
    const port = await serve('a', {}, '/api');
    for (const route of ['/../admin', '%2e%2e/admin', '..\\admin']) {
      await assert.rejects(echo({}, { route }), { code: 'BAD_ARGUMENT', message: /outside/ });
    }
    assert.equal((await echo({}, { route: `//127.0.0.1:${port}/x` })).url, `/api//127.0.0.1:${port}/x`);
  });

  it('has a deadline that covers the body, and can be aborted', async () => {
    await serve('a');
    await assert.rejects(caller.proxy({}, { route: '/silent', timeout: 50 }), { code: 'NO_REPLY' });
    const response = await caller.proxy({}, { route: '/endless', timeout: 400 });
    await assert.rejects(response.text(), { code: 'NO_REPLY' });
    await assert.rejects(caller.proxy({}, { route: '/silent', signal: AbortSignal.timeout(20) }), {
      name: 'TimeoutError',
    });
  });

  it('names the cause of a failure', async () => {
    const port = await serve('a');
    await assert.rejects(echo({}, { route: '/hang-up' }), {
      code: 'PROXY_FAILED',
      message: new RegExp(`:${port} failed`),
    });
    for (const request of [{}, { route: '/', body: 'with GET' }, { route: '/', headers: { tag: 'a\r\nb: c' } }]) {
      await assert.rejects(echo({}, request), { code: 'BAD_ARGUMENT' });
    }
    for (const address of [
      '127.0.0.1:1',
      'file:///x',
      `http://user:word@127.0.0.1:${port}`,
      `http://127.0.0.1:${port}?a`,
    ]) {
      await assert.rejects(mesh.join('b', { address }), { code: 'BAD_ARGUMENT', message: /address/ });
    }
  });

  it('sends raw bodies as they are, and refuses an object that would be lost', async () => {
    await serve('a', {});
    const post = async body => (await (await caller.proxy({}, { route: '/', method: 'POST', body })).json()).body;
    const bytes = new TextEncoder().encode('a=1');
    const blob = new Blob([bytes]);
    for (const body of [bytes, bytes.buffer, blob, blob.stream(), new URLSearchParams({ a: 1 })]) {
      assert.equal(await post(body), 'a=1');
    }
    await assert.rejects(post(new Map([['a', 1]])), { code: 'BAD_VALUE', message: /instance of Map/ });
  });
});
