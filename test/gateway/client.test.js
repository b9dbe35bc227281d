const assert = require('node:assert/strict');
const path = require('node:path');
const vm = require('node:vm');
const { buildSync } = require('esbuild');
const WebSocket = require('ws');
const { until } = require('../support/until');
const { GRANT, START, add, browser, cleanUp, greeted, network, reducer, serve } = require('./support');

const next = (emitter, name) => new Promise(resolve => emitter.on(name, resolve));

describe('the browser client', () => {
  afterEach(cleanUp);

  it("bundles without Node's modules or any package, and runs without its globals", async () => {
    const { outputFiles, metafile } = buildSync({
      entryPoints: [require.resolve('cluster-baton/browser')],
      absWorkingDir: path.join(__dirname, '../..'),
      bundle: true,
      platform: 'browser',
      globalName: 'baton',
      minify: true,
      write: false,
      metafile: true,
    });
    const inputs = Object.keys(metafile.inputs);
    assert.deepEqual(
      inputs.filter(file => !/^dist\/(browser\/|state\/|errors)/.test(file)),
      [],
    );
    for (const shared of ['documents/optimistic', 'tree/replica'])
      assert.ok(inputs.includes(`dist/state/${shared}.js`));
    assert.doesNotMatch(outputFiles[0].text, /\b(process\.|Buffer|require\(|setImmediate)/);

    const page = { WebSocket, URL, Blob, crypto, performance, setTimeout, clearTimeout, queueMicrotask };
    const { url } = await serve();
    page.location = { href: `${url.replace('ws', 'http')}/index.html` };
    const client = await vm.runInNewContext(`${outputFiles[0].text}; baton`, page).connect('/live#x', { reducer });
    assert.equal((await client.document.dispatch(add(1))).count, 1);
    await client.close();
  });

  it('shows its changes at once, rebases them and rolls back a refusal', async () => {
    const { url, boards } = await serve({ validate: ({ count }) => count < 100 });
    const [{ document: kim }, { document: lee }] = [await browser(url), await browser(url)];
    const heard = { kim: [], lee: [] };
    const note = (_state, events) => heard.kim.push(...events);
    kim.on('change', note);
    lee.on('change', (_state, events) => heard.lee.push(...events));
    const first = boards.update('a', { list: ['push', 'server'] });
    const refused = kim.dispatch(add(500));
    const taken = kim.dispatch({ list: ['push', 'kim'] }, { events: [['added', 1]] });
    assert.deepEqual([kim.state, kim.confirmed], [{ count: 500, list: ['kim'] }, START]);
    await Promise.all([first, taken, assert.rejects(refused, { code: 'INVALID_DOCUMENT' })]);
    await assert.rejects(kim.dispatch({ list: ['+', 1] }), { code: 'SPEC_REFUSED' });
    kim.off('change', note);
    await until(() => heard.lee.length > 0);
    await lee.dispatch({}, { events: [['last']] });
    await kim.dispatch({});
    for (const { state } of [kim, lee]) assert.deepEqual(state, { count: 0, list: ['server', 'kim'] });
    assert.deepEqual(heard, { kim: [['added', 1]], lee: [['added', 1], ['last']] });
  });

  it("has the tree's operations, and a view that shows a write by the time it resolves", async () => {
    const { url, store } = await serve();
    const { tree } = await browser(url);
    const changes = [];
    const view = await tree.listen('open', change => changes.push(change.type));
    await tree.set('open/__proto__', { a: 1 });
    assert.deepEqual(view.get('open/__proto__'), { a: 1 });
    await tree.put('open/__proto__', 'b', 2);
    await tree.splice('open/list', -1, 0, 1, 2, 1, 2, 3);
    await tree.removeFirst('open/list', 1);
    await tree.removeAll('open/list', 2);
    await tree.set('open/cursor', 5, { transient: true });
    assert.equal(await tree.compareAndSet('open/lock', undefined, 'kim'), true);
    assert.equal(await tree.compareAndSet('open/lock', undefined, 'lee'), false);
    await tree.remove('open/lock');
    await assert.rejects(tree.put('open/list', 'a', 1), { code: 'NOT_AN_OBJECT' });
    await assert.rejects(tree.set('open/when', new Date()), { code: 'BAD_VALUE' });
    await assert.rejects(tree.batch('set'), { code: 'BAD_ARGUMENT' });
    const expected = [
      ['open/__proto__', { a: 1, b: 2 }],
      ['open/list', [1, 3]],
    ];
    for (const entries of [view.entries(), await tree.entries('open'), await store.tree.entries()]) {
      assert.deepEqual(entries, expected);
    }
    await tree.removeTree('open');
    view.close();
    await tree.set('open/later', null);
    assert.equal(await tree.get('open/later'), null);
    assert.equal(changes.join(), 'set,put,splice,removeFirst,removeAll,set,set,remove,removeTree');
  });

  it('applies changes once when their answers are lost, and catches up', async () => {
    const { port, boards, store } = await serve();
    const link = await network(port);
    const client = await browser(link.url);
    const { document, tree } = client;
    const [seen, shown] = [[], new Set()];
    const view = await tree.listen('open', ({ key }) => seen.push(key));
    link.deafen();
    const lost = [
      document.dispatch(add(10)),
      tree.splice('open/list', -1, 0, 1),
      tree.compareAndSet('open/a', undefined, 1),
    ];
    const transient = assert.rejects(tree.set('open/cursor', 1, { transient: true }), { code: 'UNCONFIRMED' });
    await until(() => store.tree.get('open/a'));
    link.isDown = true;
    link.cut();
    await next(client, 'stale');
    assert.ok(view.stale);
    const offline = document.dispatch(add(1));
    await boards.update('a', add(100));
    document.on('change', ({ count }) => shown.add(count));
    link.isDown = false;
    assert.equal((await Promise.all(lost))[2], true);
    await Promise.all([offline, transient, until(() => !view.stale)]);
    assert.deepEqual([[...shown], (await boards.get('a')).count], [[111], 111]);
    assert.deepEqual(view.entries(), [
      ['open/a', 1],
      ['open/list', [1]],
    ]);
    assert.deepEqual([seen.length, new Set(seen)], [2, new Set(['open/a', 'open/list'])]);
  });

  it('sends nothing twice when it comes back as another user, and reports a view that it has lost', async () => {
    const grants = { kim: GRANT, lee: { ...GRANT, tree: undefined } };
    const { port, boards } = await serve({
      authorize: async ({ readToken }) => ({ ...grants[await readToken()], user: await readToken() }),
    });
    const link = await network(port);
    const tokens = ['kim', 'lee'];
    const client = await browser(link.url, { token: async () => tokens.shift() });
    const view = await client.tree.listen('open');
    link.deafen();
    const lost = assert.rejects(client.document.dispatch(add(10)), { code: 'UNCONFIRMED' });
    await until(async () => (await boards.get('a')).count === 10);
    link.cut();
    assert.equal((await next(client, 'error')).code, 'FORBIDDEN');
    await lost;
    assert.deepEqual([view.stale, client.document.state.count], [true, 10]);
    assert.equal((await client.document.dispatch(add(1))).count, 11);
  });

  it('says so when a repeat comes after the store has forgotten its writer', async () => {
    const { port, boards } = await serve();
    const link = await network(port);
    const client = await browser(link.url);
    link.deafen();
    const lost = assert.rejects(client.document.dispatch(add(10)), { code: 'UNCONFIRMED' });
    await until(async () => (await boards.get('a')).count === 10);
    await Promise.all(
      Array.from({ length: 1001 }, (_, n) => boards.update('a', {}, { origin: { writer: `w${n}`, seq: 1 } })),
    );
    link.cut();
    await lost;
    assert.equal((await client.document.dispatch(add(1))).count, 11);
  });

  it('never applies a late first copy of a change whose repeat was refused', async () => {
    const { url, boards } = await serve({ validate: ({ count }) => count >= 0 });
    const hello = { key: 'k'.repeat(16) };
    const [stalled, current] = [await greeted(url, hello), await greeted(url, hello)];
    const request = { change: add(-1), seq: 1, id: 1 };
    assert.equal((await current.ask({ ...request, at: stalled.welcome.time })).code, 'INVALID_DOCUMENT');
    await boards.update('a', add(5));
    assert.deepEqual(await stalled.json(), { change: add(5) });
    assert.equal((await stalled.ask(request)).code, 'NOT_APPLIED');
    assert.equal((await boards.get('a')).count, 5);
  });

  for (const { name, later, code } of [
    { name: 'may only read', later: { ...GRANT, permission: 'read', tree: { read: ['open'] } }, code: 'FORBIDDEN' },
    { name: 'is refused', later: false, code: 'UNAUTHORIZED' },
  ]) {
    it(`does not call an applied change refused when it comes back and ${name}`, async () => {
      let grant = GRANT;
      const { port, boards, store } = await serve({ authorize: () => grant });
      const link = await network(port);
      const client = await browser(link.url);
      const write = () =>
        [client.document.dispatch(add(1)), client.tree.set('open/a', 1)].map(done => done.catch(error => error.code));
      link.deafen();
      const sent = write();
      await until(async () => (await boards.get('a')).count === 1 && (await store.tree.get('open/a')) === 1);
      grant = later;
      link.cut();
      await next(client, 'stale');
      assert.deepEqual(await Promise.all([...sent, ...write()]), ['UNCONFIRMED', 'UNCONFIRMED', code, code]);
    });
  }

  it('resumes its views though it comes back with all the requests that it can hold', async () => {
    const link = await network((await serve({ limits: { rate: 1e6 } })).port);
    const client = await browser(link.url);
    const view = await client.tree.listen('open');
    link.cut();
    await next(client, 'stale');
    await Promise.all(Array.from({ length: 10_000 }, (_, n) => client.tree.set('open/a', n)));
    await until(() => !view.stale && view.get('open/a') === 9999, 'the view');
  });

  it('leaves a connection that has gone silent', async () => {
    const link = await network((await serve()).port);
    const client = await browser(link.url, { heartbeat: 100 });
    link.deafen();
    assert.equal((await client.document.dispatch(add(1))).count, 1);
  });

  it('takes a new snapshot when its reducer cannot follow a change', async () => {
    const { url, boards } = await serve();
    const { document } = await browser(url, { reducer: require('json-immutability-helper').context });
    await boards.update('a', { list: ['push', 1] });
    assert.deepEqual((await next(document, 'change')).list, [1]);
  });

  it('hears that its document was deleted', async () => {
    const { url, boards } = await serve();
    const { document } = await browser(url);
    await Promise.all([next(document, 'deleted'), boards.delete('a')]);
    await assert.rejects(document.dispatch(add(1)), { code: 'NO_SUCH_DOCUMENT' });
    await assert.rejects(browser(url), { code: 'NO_SUCH_DOCUMENT' });
  });

  it('finishes its changes at close, and takes no more', async () => {
    const { url, boards } = await serve();
    const client = await browser(url);
    const [last, closed] = [client.document.dispatch(add(1)), next(client, 'close')];
    const closing = client.close();
    await assert.rejects(client.document.dispatch(add(10)), { code: 'CLOSED' });
    await Promise.all([last, closing]);
    assert.deepEqual([await closed, client.stale, (await boards.get('a')).count], [undefined, true, 1]);
  });

  it('leaves no socket open at close, though the gateway is silent', async () => {
    const link = await network((await serve()).port);
    let socket;
    class Watched extends WebSocket {
      constructor(url, protocol) {
        super(url, protocol);
        this.on('upgrade', response => (socket = response.socket));
      }
    }
    const client = await browser(link.url, { WebSocket: Watched });
    link.deafen();
    await client.close();
    assert.ok(socket.destroyed);
  });

  it('bounds what waits offline, and settles it all at close', async () => {
    const link = await network((await serve()).port);
    const client = await browser(link.url);
    link.isDown = true;
    link.cut();
    await next(client, 'stale');
    const waiting = Array.from({ length: 10_000 }, () => client.document.dispatch(add(1)).catch(({ code }) => code));
    await assert.rejects(client.document.dispatch(add(1)), { code: 'BACKLOG_FULL' });
    const shown = [];
    client.document.on('change', state => shown.push(state));
    await client.close({ timeout: 10 });
    assert.deepEqual([[...new Set(await Promise.all(waiting))], shown], [['CLOSED'], [START]]);
  });

  it('names what is wrong when it cannot connect', async () => {
    const { url, port } = await serve();
    const link = await network(port);
    link.isDown = true;
    await assert.rejects(browser(link.url, { timeout: 100 }), { code: 'NO_GATEWAY', message: /closed with 1006/ });
    for (const bad of ['/live', 'localhost:80']) await assert.rejects(browser(bad), { code: 'BAD_URL' });
    for (const options of [
      { heartbeat: 0 },
      { timeout: Infinity },
      { reducer() {} },
      { WebSocket: null },
      { token: 7 },
    ]) {
      await assert.rejects(browser(url, options), { code: 'BAD_ARGUMENT' });
    }
    const client = await browser(url, { reducer: undefined });
    assert.throws(() => client.document, /give connect its reducer/);
  });
});
