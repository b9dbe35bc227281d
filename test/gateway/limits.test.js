const assert = require('node:assert/strict');
const { once } = require('node:events');
const fc = require('fast-check');
const { until } = require('../support/until');
const { GRANT, START, add, browser, cleanUp, greeted, joined, raw, serve } = require('./support');

const sized = (bytes, id) => `{"change":{"text":["=","${'x'.repeat(bytes - 35)}"]},"id":${id}}`;

describe("the gateway's limits", () => {
  afterEach(cleanUp);

  it('refuses a large frame by its id, and closes on a far larger one', async () => {
    const client = await joined((await serve({ limits: { frameSize: 1000 } })).url);
    assert.equal(sized(1000, 1).length, 1000);
    assert.ok((await client.ask(sized(1000, 1))).change);
    assert.deepEqual(await client.ask(sized(1001, 2)), { id: 2, error: 'a frame has at most 1000 bytes' });
    client.send(sized(8001, 3));
    assert.equal((await client.closed)[0], 1009);
  });

  it('has the browser client refuse a large change itself, and carry on', async () => {
    const { document } = await browser((await serve({ limits: { frameSize: 1000 } })).url);
    for (const text of ['漢'.repeat(400), 'x'.repeat(100_000)]) {
      await assert.rejects(document.dispatch({ text: ['=', text] }), { code: 'TOO_LARGE' });
    }
    assert.deepEqual(await document.dispatch(add(1)), { ...START, count: 1 });
  });

  it('reads little from a client that it has not let in', async () => {
    const authorize = async ({ readToken }) => (await readToken()) === 'right' && GRANT;
    const { url, server } = await serve({ authorize, limits: { closeTimeout: 100 } });
    for (const [greeting, code] of [
      [[], 1009],
      [['wrong'], 4401],
    ]) {
      const [[, socket], client] = await Promise.all([once(server, 'upgrade'), raw(url)]);
      for (const frame of [...greeting, 'x'.repeat(4_000_000)]) client.send(frame);
      assert.equal((await client.closed)[0], code);
      assert.ok(socket.bytesRead < 300_000, `it read ${socket.bytesRead} bytes`);
    }
  });

  it('keeps the frames that come while authorize is running', async () => {
    let allow;
    const { url, server } = await serve({ authorize: () => new Promise(resolve => (allow = resolve)) });
    const [[, socket], client] = await Promise.all([once(server, 'upgrade'), raw(url)]);
    client.send(sized(500_000, 1));
    await until(() => socket.isPaused());
    allow(GRANT);
    assert.deepEqual([await client.json(), (await client.json()).id], [{ init: START }, 1]);
  });

  it('refuses a deep frame, and a number that is not finite', async () => {
    const client = await joined((await serve()).url);
    const nested = levels => `{"change":{"a":["=",${'['.repeat(levels - 3)}${']'.repeat(levels - 3)}]},"id":1}`;
    assert.ok((await client.ask(nested(64))).change);
    for (const frame of [nested(65), nested(400_000)]) {
      assert.deepEqual(await client.ask(frame), { id: 1, error: 'a frame is at most 64 levels deep' });
    }
    const brackets = `\\"${'[{'.repeat(100)}\\`;
    assert.ok((await client.ask({ change: { a: ['=', [brackets, brackets]] }, id: 1 })).change);
    assert.match((await client.ask('{"change":{"a":["=",1e999]},"id":1}')).error, /not plain JSON/);
  });

  it('slows a client to the rate, losing nothing and holding up nobody else', async () => {
    const { url } = await serve({ limits: { rate: 200 } });
    const [fast, other] = [await browser(url), await browser(url)];
    const start = performance.now();
    const all = Promise.all(Array.from({ length: 300 }, (_, n) => fast.document.dispatch({ list: ['push', n] })));
    assert.ok((await other.document.dispatch(add(1))).list.length < 300);
    assert.deepEqual((await all).at(-1).list, [...Array(300).keys()]);
    assert.ok(performance.now() - start >= 490);
  });

  it('leaves frames unread while too many are unanswered', async () => {
    const { url, store } = await serve();
    const waiting = [];
    await store.tree.compute('open/slow', () => new Promise(resolve => waiting.push(resolve)));
    const { tree } = await browser(url);
    const answers = Array.from({ length: 16 }, () => tree.get('open/slow'));
    for (const value of [1, 2]) {
      await until(() => waiting.length >= 8);
      await (await browser(url)).tree.get('open/other');
      assert.equal(waiting.length, 8);
      for (const resolve of waiting.splice(0)) resolve(value);
    }
    assert.deepEqual(await Promise.all(answers), [...Array(8).fill(1), ...Array(8).fill(2)]);
  });

  it('cuts off a client that does not read, and no other', async () => {
    const { url, boards, gateway, refusals } = await serve({ limits: { backlog: 2 ** 20 } });
    const [deaf, keen] = [await joined(url), await browser(url)];
    keen.on('stale', () => assert.fail('a client that reads was cut off'));
    deaf.socket.pause();
    for (let n = 1; gateway.connections === 2; n++) {
      assert.ok(n < 400);
      const heard = new Promise(resolve => keen.document.on('change', resolve));
      await boards.update('a', { text: ['=', String(n).padEnd(2 ** 18)] });
      await heard;
    }
    assert.equal(refusals[0].code, 'BACKLOG_FULL');
    await keen.document.dispatch(add(1));
  });

  it('cuts off a client whose views bring many times the backlog in one turn', async () => {
    const { url, store, refusals } = await serve({ limits: { backlog: 1e5 } });
    const client = await greeted(url);
    for (let view = 1; view <= 100; view++) client.send({ listen: 'open', view, id: view });
    await until(() => client.frames.length === 200);
    await store.tree.set('open/a', 'x'.repeat(3e5));
    assert.equal((await client.closed)[0], 1006);
    assert.deepEqual(
      refusals.map(({ code }) => code),
      ['BACKLOG_FULL'],
    );
  });

  it('sends a document and answers that are larger than the backlog', async () => {
    const { url, boards, store, refusals } = await serve({ limits: { backlog: 1000, rate: 1e6 } });
    const text = 'x'.repeat(6 * 2 ** 20);
    await Promise.all([boards.update('a', { text: ['=', text] }), store.tree.set('open/text', text)]);
    const client = await browser(url);
    const answers = await Promise.all([1, 2, 3].map(() => client.tree.get('open/text')));
    assert.ok([client.document.state.text, ...answers].every(answer => answer === text));
    assert.deepEqual(refusals, []);
  });

  it('stops answering a client that asks without reading, until it reads', async () => {
    const { url, store } = await serve({ limits: { backlog: 2 ** 20, rate: 1e6 } });
    let asked = 0;
    await store.tree.compute('open/big', () => (asked++, 'x'.repeat(2 ** 19)));
    const [client, other] = [await greeted(url), await browser(url)];
    client.socket.pause();
    for (let id = 0; id < 80; id++) client.send({ get: 'open/big', id });
    for (let turn = 0; turn < 30; turn++) await other.tree.get('open/other');
    assert.ok(asked > 0 && asked < 80, `${asked} answers were made`);
    client.socket.resume();
    await until(() => client.frames.length === 80);
  });

  it('limits views and connections, and frees their places', async () => {
    const { url, gateway } = await serve({ limits: { views: 1, connections: 1 } });
    const client = await browser(url);
    const view = await client.tree.listen('open/a');
    await assert.rejects(client.tree.listen('open/b'), { code: 'TOO_MANY_VIEWS' });
    view.close();
    await client.tree.listen('open/b');
    await assert.rejects(raw(url), /503/);
    await client.close();
    await until(() => gateway.connections === 0);
    await joined(url);
  });

  it('pings a silent client, and cuts it off unless it answers', async () => {
    const { url } = await serve({ limits: { pingInterval: 20, pongTimeout: 300 } });
    const [alive, dead] = [await joined(url), await joined(url, { autoPong: false })];
    assert.equal((await dead.closed)[0], 1006);
    for (const _ of [1, 2]) await once(alive.socket, 'ping');
  });

  it('cuts off a client that ignores the close', async () => {
    const { url, gateway } = await serve({ limits: { closeTimeout: 50 } });
    const client = await joined(url);
    await gateway.close();
    assert.deepEqual([(await client.closed)[0], client.frames], [1006, ['X']]);
  });

  it('closes on text that is not UTF-8', async () => {
    const client = await joined((await serve()).url);
    client.socket.send(Buffer.from([0xff, 0xfe]), { binary: false });
    assert.equal((await client.closed)[0], 1007);
  });

  it('answers every malformed request once, with no internal error', async () => {
    const { url, errors } = await serve({ limits: { rate: 1e6 } });
    const field = fc.oneof(
      fc.jsonValue({ maxDepth: 2 }),
      fc.nat(5),
      fc.constantFrom('open', 'open/__proto__', 'open//', '', [['set', 'open/a', 1]], [['put', 'open/a', 'b']], add(1)),
      fc.constant(JSON.parse('{"__proto__":{"polluted":["=",1]},"constructor":{"prototype":["=",1]}}')),
    );
    const verb = fc.constantFrom('change', 'batch', 'transient', 'get', 'entries', 'listen', 'unlisten', 'other');
    const rest = fc.dictionary(fc.constantFrom('seq', 'at', 'events', 'value', 'view'), field);
    const requests = fc.sample(fc.tuple(verb, field, rest), { seed: 6, numRuns: 1500 });
    for (const client of [await greeted(url), await joined(url)]) {
      requests.forEach(([name, value, more], id) => client.send({ [name]: value, seq: id + 1, ...more, id }));
      const answers = () => client.frames.filter(frame => /^{"(id|error)"/.test(frame));
      await until(() => answers().length >= requests.length);
      assert.equal(answers().length, requests.length);
    }
    assert.deepEqual([errors, {}.polluted], [[], undefined]);
  });
});
