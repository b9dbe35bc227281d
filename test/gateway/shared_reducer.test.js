const assert = require('node:assert/strict');
const { once } = require('node:events');
const http = require('node:http');
const backend = require('shared-reducer/backend');
const { AT_LEAST_ONCE, AT_MOST_ONCE } = require('shared-reducer/frontend');
const { WebSocketServer } = require('ws');
const { attachGateway } = require('cluster-baton/gateway');
const { until } = require('../support/until');
const { DOCUMENT, START, add, cleanUp, frontend, joined, listen, network, raw, reducer, serve } = require('./support');

describe("the gateway in shared-reducer's protocol", () => {
  afterEach(cleanUp);

  it("sends the same bytes as shared-reducer's own server", async () => {
    const model = new backend.InMemoryModel();
    model.set('a', START);
    const handle = new backend.WebsocketHandlerFactory(new backend.Broadcaster(model, reducer)).handler({
      accessGetter: () => ({ id: 'a', permission: backend.ReadWrite }),
      acceptWebSocket: socket => socket,
    });
    const server = http.createServer();
    new WebSocketServer({ server }).on('connection', socket => void handle(socket));
    const theirs = `ws://127.0.0.1:${await listen(server)}`;
    const { url: ours, boards } = await serve();

    // The texts take each of the three forms of a frame's length, on both sides of each boundary.
    const sizes = [0, 70, 85, 86, 87, 88, 92, 93, 94, 95, 65_495, 65_496, 65_497, 65_502, 65_503, 65_504, 200_000];
    const signals = ['P', 'x', 'p', '', '{', 'null', '[]', '7', '{"id":1}', Buffer.from('P')];
    const frames = [
      { change: add(1), id: 7 },
      { change: add(2) },
      { change: add(3), events: [['moved', 1, { a: null }]], id: 0 },
      { change: {}, events: [['typing', 'kim']], id: 8 },
      { change: {}, events: [], id: -1.5 },
      { change: { text: ['=', 'é 漢 😀 \ud800 \u2028 "</script>'] }, id: 9 },
      ...sizes.map(size => ({ change: { text: ['=', 'x'.repeat(size)] }, id: 1 })),
      ...signals,
      { change: {}, id: '1' },
      { change: {}, id: null },
      { change: {}, events: null, id: 1 },
      { change: {}, events: [[1]], id: 1 },
    ];
    async function conversation(url, remove) {
      const [sender, other] = [await joined(url), await joined(url)];
      const answers = [];
      for (const frame of frames) answers.push((sender.send(frame), await sender.next()));
      await remove();
      answers.push(await sender.ask({ change: add(1), id: 10 }));
      other.send('P');
      await until(() => other.frames.at(-1) === 'p');
      return { init: sender.init, answers, relayed: other.frames };
    }
    const expected = await conversation(theirs, () => model.delete('a'));
    assert.ok(expected.relayed.length > sizes.length);
    assert.deepEqual(await conversation(ours, () => boards.delete('a')), expected);
  });

  it('answers a burst in order, refusals among the changes', async () => {
    const client = await joined((await serve({ validate: ({ count }) => count < 100 })).url);
    const amounts = [1, 500, 2, 500, 500, 3, 500];
    amounts.forEach((amount, id) => client.send({ change: add(amount), id }));
    for (const [id, amount] of amounts.entries()) {
      const answer = await client.json();
      assert.deepEqual([answer.id, 'error' in answer, 'change' in answer], [id, amount === 500, amount !== 500]);
    }
  });

  it('confirms what was sent before the close was acknowledged, and nothing after', async () => {
    const { url, gateway, boards } = await serve();
    const client = await joined(url);
    const closing = gateway.close();
    assert.equal(await client.next(), 'X');
    for (const frame of [{ change: add(1), id: 1 }, 'x', { change: add(10), id: 2 }]) client.send(frame);
    await assert.rejects(raw(url));
    assert.deepEqual(await client.closed, [1005, '']);
    await closing;
    assert.ok(client.frames.includes('{"id":1,"change":{"count":["+",1]}}'));
    assert.equal((await boards.get('a')).count, 1);
  });

  it('applies what a client sent just before it left', async () => {
    const { url, boards, gateway } = await serve({ limits: { unanswered: 4 } });
    const client = await joined(url);
    for (let n = 0; n < 100; n++) client.send({ change: add(1) });
    client.socket.close();
    await until(async () => (await boards.get('a')).count === 100 && gateway.connections === 0);
  });

  describe('with the real frontend', () => {
    it("shares changes and events between clients and the server's own code", async () => {
      const { url, boards } = await serve();
      const [kim, lee] = [frontend({ url }), frontend({ url })];
      await Promise.all([kim.ready(), lee.ready()]);
      assert.equal((await kim.dispatch.sync([add(1), state => [add(state.count)]])).count, 2);
      await lee.dispatch.sync([], { events: [['typing', 'lee']] });
      await boards.update('a', { list: ['push', 'server'] }, { events: [['saved']] });
      await until(() => kim.events.length === 2 && lee.events.length === 2);
      for (const client of [kim, lee]) {
        assert.deepEqual(client.getState(), { count: 2, list: ['server'] });
        assert.deepEqual(client.events, [['typing', 'lee'], ['saved']]);
        assert.deepEqual(client.log, [['connected', undefined]]);
      }
    });

    it('refuses a wrong token with 4401, and takes a new one', async () => {
      const { url } = await serve({ authorize: async ({ readToken }) => (await readToken()) === 'right' && DOCUMENT });
      const client = frontend({ url, token: 'wrong' });
      client.addEventListener('rejected', event => event.preventDefault());
      assert.equal((await once(client, 'rejected'))[0].detail.code, 4401);
      assert.equal(client.getState(), undefined);
      await new Promise(setImmediate);
      client.reconnect({ url, token: 'right' });
      assert.equal((await client.dispatch.sync([add(1)])).count, 1);
      assert.ok(!client.log.some(([type]) => type === 'warning'));
    });

    it('answers its ping', async () => {
      const { url, server } = await serve();
      const written = [];
      server.on('upgrade', (_request, socket) => {
        const { write } = socket;
        socket.write = (...args) => (written.push(args[0]), write.apply(socket, args));
      });
      // It pings after 20 s of silence, and at once when the browser says that it is offline.
      const page = new EventTarget();
      globalThis.addEventListener = page.addEventListener.bind(page);
      try {
        const client = frontend({ url });
        await client.ready();
        page.dispatchEvent(new Event('offline'));
        await until(() => written.includes('\x81\x01p'));
        await client.dispatch.sync([add(1)]);
        assert.deepEqual(client.log, [['connected', undefined]]);
      } finally {
        delete globalThis.addEventListener;
      }
    });

    const refusals = {
      'for a reader': ['read', [add(1)], 'the change is not allowed'],
      'by its ReadOnly': [backend.ReadOnly, [add(1)], 'the change is not allowed'],
      'by its ReadWriteStruct': [new backend.ReadWriteStruct(['count']), [add(1)], /not allowed/],
      'by validate': ['write', [add(500)], 'the change would make the document invalid'],
      'for its event': [{ validateEvent: () => false }, [add(1)], /not allowed/, [['shout']]],
      'for its size': ['write', [{ text: ['=', 'x'.repeat(2 ** 20)] }], 'a frame has at most 1048576 bytes'],
    };
    for (const [name, [permission, specs, message, events]] of Object.entries(refusals)) {
      it(`rolls back a change that is refused ${name}`, async () => {
        const authorize = () => ({ ...DOCUMENT, permission });
        const { url, boards } = await serve({ authorize, validate: ({ count }) => count < 100 });
        const client = frontend({ url });
        await client.ready();
        const synced = client.dispatch.sync(specs, { events });
        assert.notDeepEqual(client.getState(), START);
        await assert.rejects(synced, { message });
        assert.deepEqual([client.getState(), await boards.get('a')], [START, START]);
      });
    }

    for (const [name, deliveryStrategy] of Object.entries({ AT_LEAST_ONCE, AT_MOST_ONCE })) {
      const count = deliveryStrategy === AT_LEAST_ONCE ? 21 : 11;

      it(`leaves a change whose confirmation was lost to ${name}`, async () => {
        const { port, boards } = await serve();
        const link = await network(port);
        const client = frontend({ url: link.url }, { deliveryStrategy });
        await client.ready();
        link.deafen();
        const outcome = client.dispatch.sync([add(10)]).then(
          () => 'synced',
          error => error.message,
        );
        await until(async () => (await boards.get('a')).count === 10);
        link.cut();
        await once(client, 'disconnected');
        assert.equal((await client.dispatch.sync([add(1)])).count, count);
        assert.equal(await outcome, count === 21 ? 'synced' : 'message possibly lost');
      });

      it(`moves to another gateway at a graceful close, with each change once under ${name}`, async () => {
        const { store, port, gateway, boards } = await serve();
        const server = http.createServer();
        attachGateway(server, { store, authorize: () => DOCUMENT });
        const link = await network(port);
        const client = frontend({ url: link.url }, { deliveryStrategy });
        await client.ready();
        link.port = await listen(server);
        const synced = [];
        for (let n = 0; n < 40; n++) {
          synced.push(client.dispatch.sync([{ list: ['push', n] }]));
          if (n === 10) synced.push(gateway.close());
          await new Promise(resolve => setTimeout(resolve, 1));
        }
        await Promise.all(synced);
        assert.deepEqual((await boards.get('a')).list, [...Array(40).keys()]);
        const log = client.log.filter(([type]) => type !== 'rejected').map(entry => entry.join(' ').trim());
        assert.deepEqual(log, ['connected', 'disconnected graceful shutdown', 'connected']);
      });
    }
  });
});
