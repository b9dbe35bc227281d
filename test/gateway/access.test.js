const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const http = require('node:http');
const https = require('node:https');
const path = require('node:path');
const { WebSocketServer } = require('ws');
const { attachGateway } = require('cluster-baton/gateway');
const { scratch } = require('../support/install');
const { need } = require('../support/servers');
const { until } = require('../support/until');
const {
  DOCUMENT,
  GRANT,
  START,
  add,
  browser,
  cleanUp,
  defer,
  greeted,
  joined,
  listen,
  raw,
  serve,
} = require('./support');

const fail = (message, fields) => {
  throw Object.assign(new Error(message), fields);
};

describe('access to the gateway', () => {
  afterEach(cleanUp);

  it('names what is wrong with its options', async () => {
    const { store } = await serve();
    const server = http.createServer();
    const authorize = () => GRANT;
    for (const [options, message] of [
      [{ store }, /needs authorize/],
      [{ store: Promise.resolve(store), authorize }, /needs a store/],
      [{ store, authorize, path: 'live' }, /a path such as/],
      [{ store, authorize, origins: 'https://a.example' }, /must be a list/],
      ...['*', 'null', 'a.example', 'https://*.a.example', 'https://a.example/page', undefined].map(origin => [
        { store, authorize, origins: [origin] },
        /an origin is written like/,
      ]),
      [{ store, authorize, limits: { framesize: 1 } }, /no limit "framesize"/],
      [{ store, authorize, limits: { rate: 0 } }, /limits.rate must be/],
    ]) {
      assert.throws(() => attachGateway(server, options), { code: 'BAD_ARGUMENT', message });
    }
    assert.throws(() => attachGateway(() => {}, { store, authorize }), /needs an HTTP server/);
    assert.equal(server.listenerCount('upgrade'), 0);
  });

  it('refuses foreign origins before authorize runs, unless they are listed', async () => {
    let asked = 0;
    const authorize = () => (asked++, GRANT);
    const { url, port, refusals } = await serve({ authorize, origins: ['HTTPS://App.Example:443/'] });
    const foreign = ['https://other.example', 'http://app.example', 'https://app.example.net', 'null', 'none'];
    for (const origin of [...foreign, `http://127.0.0.1:${port + 1}`])
      await assert.rejects(raw(url, { origin }), /403/);
    await assert.rejects(raw(url, { origin: foreign[0], protocolVersion: 8 }), /403/);
    assert.equal(asked, 0);
    assert.match(refusals[0].message, /"https:\/\/other.example" is not among origins/);
    for (const origin of [undefined, 'https://app.example', `http://127.0.0.1:${port}`]) {
      assert.deepEqual((await joined(url, { origin })).init, START);
    }
  });

  it('works over TLS, where a page of the same host without it is foreign', async function () {
    const file = path.join(scratch('tls'), 'server.pem');
    const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 1';
    const args = [
      ...request.split(' '),
      '-addext',
      'subjectAltName=IP:127.0.0.1',
      '-keyout',
      file,
      '-out',
      `${file}.crt`,
    ];
    execFileSync(need(this, 'openssl'), args, { stdio: 'pipe' });
    const [key, cert] = [file, `${file}.crt`].map(name => fs.readFileSync(name));
    const server = https.createServer({ key, cert });
    attachGateway(server, { store: (await serve()).store, authorize: () => GRANT });
    const host = `127.0.0.1:${await listen(server)}`;
    await assert.rejects(raw(`wss://${host}`, { ca: cert, origin: `http://${host}` }), /403/);
    const client = await joined(`wss://${host}`, { ca: cert, origin: `https://${host}` });
    const frame = { id: 1, change: { text: ['=', 'é'.repeat(100_000)] } };
    assert.deepEqual(await client.ask(frame), frame);
  });

  const verdicts = [
    ['nothing', () => {}, 4401],
    ['false', () => false, 4401],
    ['true', () => true, 1011],
    ['no permission', () => ({ kind: 'boards', id: 'a' }), 1011],
    ['a misspelt permission', () => ({ ...DOCUMENT, permission: { validatewrite() {} } }), 1011],
    ['a misspelt filter', () => ({ ...DOCUMENT, eventfilter: () => false }), 1011],
    ['a permission for the tree', () => ({ ...DOCUMENT, tree: 'write' }), 1011],
    ['a key where a list belongs', () => ({ tree: { read: 'cfg' } }), 1011],
    ['a key with an empty segment', () => ({ tree: { read: ['users/'] } }), 1011],
    ['an unknown kind', () => ({ ...DOCUMENT, kind: 'secret' }), 1011],
    ['a missing document', () => ({ ...DOCUMENT, id: 'secret' }), 4404],
    ['an error', () => fail('secret'), 1011],
    ['no answer', () => new Promise(() => {}), 4408],
  ];
  for (const [name, authorize, code] of verdicts) {
    it(`closes with ${Number(code)}, and takes and tells nothing, when authorize gives ${String(name)}`, async () => {
      const limits = code === 4408 ? { authorizeTimeout: 50 } : {};
      const { url, boards, errors, gateway } = await serve({ authorize, limits });
      for (const protocol of [undefined, 'baton.1']) {
        const client = await raw(url, { protocol });
        if (protocol) client.send({ key: 'k'.repeat(16) });
        client.send({ change: add(1), seq: 1, id: 1 });
        const [actual, reason] = await client.closed;
        assert.deepEqual([actual, client.frames], [code, []]);
        assert.doesNotMatch(reason, /secret/);
      }
      assert.equal(errors.length, code === 1011 ? 2 : 0);
      assert.deepEqual([await boards.ids(), await boards.get('a')], [['a'], START]);
      await until(() => gateway.connections === 0);
    });
  }

  it('never gives authorize an absent token to compare', async () => {
    const { url } = await serve({ authorize: async ({ readToken }) => !(await readToken()) && GRANT });
    for (const token of [undefined, '']) await assert.rejects(browser(url, { token }), { code: 'UNAUTHORIZED' });
    for (const hello of ['{', { key: 'short' }, { key: 'k'.repeat(16), token: [] }, Buffer.from('{}')]) {
      const client = await raw(url, { protocol: 'baton.1' });
      client.send(hello);
      assert.equal((await client.closed)[0], 4400);
    }
  });

  it('keeps to its path, beside other gateways and other listeners', async () => {
    const { url, server, store } = await serve({ path: '/live/' });
    const second = attachGateway(server, { store, path: '/other', authorize: () => GRANT });
    defer(() => second.close());
    for (const end of ['/live', '/live/a', '/live?a', '/other']) assert.ok((await joined(url + end)).init);
    assert.equal(second.connections, 1);
    await assert.rejects(raw(`${url}/lively`), /404/);
    const own = new WebSocketServer({ noServer: true });
    server.on('upgrade', (request, socket, head) => own.handleUpgrade(request, socket, head, ws => ws.send('mine')));
    assert.equal(await (await raw(`${url}/chat`)).next(), 'mine');
  });

  it('gives an upgrade to the gateway with the longest path', async () => {
    const { url, server, store } = await serve();
    const inner = attachGateway(server, { store, path: '/admin', authorize: () => false });
    defer(() => inner.close());
    assert.equal((await (await raw(`${url}/admin/a`)).closed)[0], 4401);
    assert.ok((await joined(`${url}/boards/a`)).init);
  });

  it('takes only the root by default, once another kind of listener is there', async () => {
    const { url, server, gateway } = await serve();
    const own = new WebSocketServer({ noServer: true });
    server.on('upgrade', (request, socket, head) => {
      if (request.url === '/chat') setImmediate(() => own.handleUpgrade(request, socket, head, ws => ws.send('mine')));
    });
    assert.equal(await (await raw(`${url}/chat`)).next(), 'mine');
    assert.equal(gateway.connections, 0);
    for (const end of ['', '/?a']) assert.ok((await joined(url + end)).init);
  });

  for (const method of ['on', 'prependListener']) {
    it(`reports a listener, added with ${method}, that answers at its path`, async () => {
      const { url, server, errors } = await serve({ path: '/live' });
      const own = new WebSocketServer({ noServer: true });
      server[method]('upgrade', (request, socket, head) =>
        own.handleUpgrade(request, socket, head, ws => ws.send('mine')),
      );
      assert.equal(await (await raw(`${url}/live`)).next(), 'mine');
      assert.deepEqual(
        errors.map(({ code }) => code),
        ['PATH_TAKEN'],
      );
    });
  }

  it("counts what authorize throws as the server's fault, whatever its code", async () => {
    const { url } = await serve({ authorize: () => fail('secret', { code: 'UNAUTHORIZED' }) });
    assert.deepEqual(await (await raw(url)).closed, [1011, 'Internal error']);
  });

  it('takes no change for a token, once the client has been let in', async () => {
    let token;
    const { url } = await serve({ authorize: ({ readToken }) => ((token = readToken()), GRANT) });
    const client = await joined(url);
    assert.deepEqual(await client.ask({ change: add(1), id: 1 }), { id: 1, change: add(1) });
    await assert.rejects(token, { code: 'UNAUTHORIZED' });
  });

  it('refuses to reauthorize a user that no grant could name', async () => {
    const { gateway } = await serve();
    assert.throws(() => gateway.reauthorize(42), { code: 'BAD_ARGUMENT' });
  });

  it("keeps the application's error text inside, unless it is marked", async () => {
    const validate = ({ count }) => {
      if (count === 1) fail('secret');
      if (count === 2) fail('Two is taken.', { expose: true });
    };
    const permission = { validateWrite: ({ count }) => count !== 3 || fail('secret') };
    const { url, store, refusals, errors } = await serve({ validate, authorize: () => ({ ...GRANT, permission }) });
    await store.tree.compute('open/a', () => fail('secret'));
    await store.tree.compute('open/b', () => fail('secret', { code: 'FORBIDDEN' }));
    const [theirs, ours] = [await joined(url), await greeted(url)];
    for (const [change, error, code] of [
      [add(1), 'the change would make the document invalid', 'INVALID_DOCUMENT'],
      [add(2), 'Two is taken.', 'INVALID_DOCUMENT'],
      [add(3), 'the change is not allowed', 'FORBIDDEN'],
      [{ count: ['secret'] }, 'the change does not apply to the document', 'SPEC_REFUSED'],
    ]) {
      assert.deepEqual(await theirs.ask({ change, id: 1 }), { id: 1, error });
      assert.deepEqual(await ours.ask({ change, seq: 1, id: 1 }), { id: 1, error, code });
    }
    assert.deepEqual(await ours.ask({ get: 'open/a', id: 2 }), { id: 2, error: 'Internal error', code: 'INTERNAL' });
    assert.doesNotMatch((await ours.ask({ get: 'open/b', id: 3 })).error, /secret/);
    assert.equal(refusals[0].message, 'secret');
    assert.match(errors[0].message, /secret/);
  });

  it('gives each client only the events that its filter passes', async () => {
    const filters = {
      '/all': undefined,
      '/some': ([name]) => name === 'open',
      '/throws': () => fail('broken'),
      '/async': async () => false,
    };
    const { url, boards, errors } = await serve({
      authorize: ({ request }) => ({ ...DOCUMENT, eventFilter: filters[request.url] }),
    });
    const clients = await Promise.all(Object.keys(filters).map(end => joined(url + end)));
    await boards.update('a', {}, { events: [['secret']] });
    await boards.update('a', add(1), { events: [['secret'], ['open']] });
    await until(() => clients.every(({ frames }) => frames.at(-1)?.includes('count')));
    assert.deepEqual(
      clients.map(({ frames }) => frames.map(frame => JSON.parse(frame).events?.join())),
      [['secret', 'secret,open'], ['open'], [undefined], [undefined]],
    );
    assert.equal(errors.length, 6);
  });

  it('confines a client to the subtrees that it was granted', async () => {
    const { url, store } = await serve({ authorize: () => ({ tree: { read: ['cfg'], write: ['rooms/a'] } }) });
    const stored = ['cfg/port', 'cfgx', 'rooms', 'rooms/ab', 'rooms/b/x'].map(key => [key, 1]);
    await store.tree.batch(stored.map(entry => ['set', ...entry]));
    const client = await browser(url);
    const { tree } = client;
    for (const key of ['cfgx', 'rooms', 'rooms/ab', 'rooms/b/x', 'absent', 'this/x']) {
      for (const use of ['get', 'entries', 'listen', 'remove', 'removeTree']) {
        await assert.rejects(tree[use](key), { code: 'FORBIDDEN' });
      }
      await assert.rejects(tree.batch([['check', key, 1]]), { code: 'FORBIDDEN' });
    }
    for (const attempt of [
      () => tree.entries(),
      () => tree.listen(''),
      () => tree.set('cfg/port', 2),
      () => tree.set('cfg/port', 2, { transient: true }),
      () =>
        tree.batch([
          ['set', 'rooms/a/x', 1],
          ['remove', 'cfg/port'],
        ]),
    ]) {
      await assert.rejects(attempt, { code: 'FORBIDDEN' });
    }
    assert.throws(() => client.document, { code: 'FORBIDDEN' });
    assert.equal((await (await greeted(url)).ask({ change: add(1), seq: 1, id: 1 })).code, 'FORBIDDEN');
    assert.equal((await (await raw(url)).closed)[0], 4404);
    assert.deepEqual(await store.tree.entries(), stored);
    assert.equal(await tree.get('rooms/a/../b/x'), undefined);
    await tree.batch([
      ['check', 'cfg/port', 1],
      ['set', 'rooms/a/x', 2],
    ]);
    assert.deepEqual(await tree.entries('rooms/a'), [['rooms/a/x', 2]]);
  });

  it("keeps the gateway's own private keys from a client that has the whole tree", async () => {
    const { url, store } = await serve({ authorize: () => ({ tree: { write: [''] } }) });
    const { tree } = await browser(url);
    const view = await tree.listen('');
    await store.tree.set('this/secret', 1);
    await store.tree.set('this/public/load', 2);
    const home = `peer/${store.name}`;
    assert.deepEqual(await tree.entries(), [[`${home}/public/load`, 2]]);
    assert.deepEqual(view.entries(), [[`${home}/public/load`, 2]]);
    for (const key of ['this/secret', `${home}/secret`]) {
      await assert.rejects(tree.get(key), { code: 'PRIVATE_KEY' });
      await assert.rejects(tree.set(key, 3), { code: 'PRIVATE_KEY' });
    }
  });

  it('stores nothing for a client that may only read', async () => {
    const { url } = await serve({ authorize: () => ({ ...DOCUMENT, permission: 'read', tree: { read: [''] } }) });
    const client = await browser(url);
    await assert.rejects(client.tree.batch([]), { code: 'FORBIDDEN' });
    await assert.rejects(client.document.dispatch({}, { events: [['shout']] }), { code: 'FORBIDDEN' });
  });

  it("lets no client take another's writer identity", async () => {
    const { url, boards } = await serve({
      authorize: async ({ readToken }) => ({ ...GRANT, user: await readToken() }),
    });
    const key = 'k'.repeat(16);
    const kim = await greeted(url, { key, token: 'kim' });
    const { writer } = kim.welcome;
    // Another user with the same key, and the same user with the name that the store knows.
    for (const hello of [
      { key, token: 'lee' },
      { key: writer, writer, token: 'kim' },
    ]) {
      const other = await greeted(url, hello);
      await other.ask({ change: add(1), seq: 1000, writer, id: 1 });
      assert.deepEqual(await kim.json(), { change: add(1) });
    }
    assert.deepEqual(await kim.ask({ change: add(10), seq: 1, id: 1 }), { change: add(10), seq: 1 });
    const again = await greeted(url, { key, token: 'kim' });
    assert.deepEqual(await again.ask({ change: add(10), seq: 1, id: 2 }), { id: 2 });
    assert.equal((await boards.get('a')).count, 12);
  });

  it('sends a user through authorize again on request', async () => {
    const users = new Set(['kim', 'lee']);
    const authorize = async ({ readToken }) => users.has(await readToken()) && { ...GRANT, user: await readToken() };
    const { url, gateway } = await serve({ authorize });
    const [kim, lee] = [await browser(url, { token: 'kim' }), await browser(url, { token: 'lee' })];
    lee.on('stale', () => assert.fail('lee was disturbed'));
    users.delete('kim');
    gateway.reauthorize('kim');
    // The first is sent before the client has heard of the close, so it cannot know that it was not taken.
    await assert.rejects(kim.document.dispatch(add(1)), { code: 'UNCONFIRMED' });
    await assert.rejects(kim.document.dispatch(add(1)), { code: 'UNAUTHORIZED' });
    assert.equal((await lee.document.dispatch(add(10))).count, 10);
    assert.equal(kim.document.state.count, 0);
  });

  it('lets its clients go when the store closes', async () => {
    const { url, store, gateway } = await serve();
    const client = await browser(url);
    await store.close();
    await until(() => client.stale && gateway.connections === 0);
  });

  it('warns of an internal error that nobody listens for', async () => {
    const { url, gateway } = await serve({ authorize: () => fail('no database') });
    gateway.removeAllListeners('error');
    const printers = process.listeners('warning');
    process.removeAllListeners('warning');
    defer(() => printers.forEach(printer => process.on('warning', printer)));
    const [[warning]] = await Promise.all([once(process, 'warning'), raw(url)]);
    assert.match(warning.message, /no database/);
  });
});
