const assert = require('node:assert/strict');
const { once } = require('node:events');
const { until } = require('../../support/until');
const { filled, idsOf, payloadsOf, range, where } = require('../support');

const to = clientId => ({ application: 'app', clientId });

module.exports = mesh => {
  it('go to one match, in order, and name their sender', async () => {
    const sender = await mesh.join('sender', { application: 'api' });
    const workers = [await mesh.join('a'), await mesh.join('b')];
    await Promise.all(range(200).map(n => sender.send({ query: { application: 'app' }, payload: n, nonce: `n${n}` })));
    await until(() => workers[0].messages.length + workers[1].messages.length === 200);
    for (const { messages } of workers) {
      assert.ok(messages.length > 50);
      assert.deepEqual(
        payloadsOf(messages),
        payloadsOf(messages).sort((x, y) => x - y),
      );
    }
    const [message] = workers[0].messages;
    const from = { application: 'api', clientId: 'sender' };
    assert.deepEqual(
      { ...message },
      { payload: message.payload, from, nonce: `n${message.payload}`, isBroadcast: false },
    );
    assert.equal(message.reply('nobody asked'), false);
    await workers[0].send({ query: message.from, payload: 'back' });
    assert.deepEqual(payloadsOf(await filled(sender.messages, 1)), ['back']);
  });

  it('go to every match of a broadcast, the sender too', async () => {
    const peers = [];
    for (const zone of ['eu', 'us', 'eu']) peers.push(await mesh.join(undefined, { metadata: { zone } }));
    assert.equal(await peers[0].broadcast({ query: where('/zone', '$eq', 'eu'), payload: 'eu' }), 2);
    assert.equal(await peers[0].broadcast({ query: {}, payload: 'all' }), 3);
    await until(() => peers.every(({ messages }) => messages.at(-1)?.payload === 'all'));
    assert.deepEqual(
      peers.map(({ messages }) => payloadsOf(messages)),
      [['eu', 'all'], ['all'], ['eu', 'all']],
    );
    assert.ok(peers[2].messages[0].isBroadcast);
  });

  it('are rejected when there is no route, unless droppable or optional', async () => {
    const a = await mesh.join('a');
    const query = where('/gpu', '$eq', true);
    for (const verb of ['send', 'broadcast', 'request']) {
      await assert.rejects(a[verb]({ query }), { code: 'NO_ROUTE', message: /"\/gpu"/ });
    }
    assert.equal(await a.send({ query: { ...query, droppable: true }, payload: 1 }), false);
    assert.equal(await a.broadcast({ query: { ...query, droppable: true }, payload: 2 }), 0);
    await assert.rejects(a.request({ query: { ...query, droppable: true } }), { code: 'NO_ROUTE' });
    assert.equal(await a.send({ query: { ...query, optional: true }, payload: 3 }), true);
    await assert.rejects(a.send({ query: { ...query, application: 'none', optional: true } }), { code: 'NO_ROUTE' });
    assert.deepEqual(payloadsOf(await filled(a.messages, 1)), [3]);
  });

  it('follow a selector and a key', async () => {
    const peers = [];
    for (const load of [4, 1, 9]) peers.push(await mesh.join(`load${load}`, { metadata: { load } }));
    for (const peer of peers) peer.on('message', message => message.reply(peer.clientId));
    const ask = query => peers[0].request({ query });
    assert.equal(await ask({ selector: { $min: 'load' } }), 'load1');
    assert.equal(await ask({ selector: { $max: 'load' } }), 'load9');
    assert.equal(await ask({ selector: { $avg: 'load' } }), 'load4');
    await peers[2].updateMetadata({ load: 0 });
    assert.equal(await ask({ selector: { $min: 'load' } }), 'load9');
    const owners = await Promise.all(range(60).map(n => ask({ key: `k${n}` })));
    assert.equal(new Set(owners).size, 3);
    const found = await Promise.all(range(60).map(n => peers[1].findClients({ key: `k${n}` })));
    assert.deepEqual(idsOf(found.flat()), owners);
  });

  it('carry JSON, bytes or nothing, as they were when sent', async () => {
    const [a, b] = [await mesh.join('a'), await mesh.join('b')];
    b.on('message', message => message.reply(message.payload));
    const values = [undefined, null, '', 0, '\ud800 é', { a: [{}] }, Buffer.from([0, 255]), 'x'.repeat(2 ** 21)];
    for (const payload of values) assert.deepEqual(await a.request({ query: to('b'), payload }), payload);
    const payload = { n: 1 };
    const reply = a.request({ query: to('b'), payload });
    payload.n = 2;
    assert.deepEqual(await reply, { n: 1 });
  });

  it('reject a request that fails, meets its deadline, or loses its peer', async () => {
    const [a, b] = [await mesh.join('a'), await mesh.join('b')];
    const error = Object.assign(new Error('out of ink'), { code: 'NO_INK' });
    b.on('message', message => {
      if (message.payload === 'throw') throw error;
      if (message.payload === 'fail') message.fail(error);
      return message.payload === 'reject' ? Promise.reject(error) : undefined;
    });
    for (const payload of ['throw', 'fail', 'reject']) {
      await assert.rejects(a.request({ query: to('b'), payload }), { code: 'NO_INK', message: 'out of ink' });
    }
    await assert.rejects(a.request({ query: to('b'), timeout: 30 }), { code: 'NO_REPLY' });
    const child = await mesh.fork('c');
    const lost = assert.rejects(a.request({ query: to('c'), payload: 'ignore' }), { code: 'NO_SUCH_PEER' });
    await child.heard('message');
    await child.kill();
    await lost;
  });

  it('wait for a listener, and a reply given just before closing arrives', async () => {
    const a = await mesh.join('a');
    const b = await mesh.join('b', { listen: false });
    await a.send({ query: to('b'), payload: 1 });
    const reply = a.request({ query: to('b'), payload: 2 });
    await a.findClients();
    await b.findClients();
    assert.equal((await once(b, 'message'))[0].payload, 1);
    (await once(b, 'message'))[0].reply('bye');
    await b.close();
    assert.equal(await reply, 'bye');
  });

  it('run a named operation in the leader, or in the oldest peer that has it', async () => {
    const operations = name => ({
      add: async ([x, y], from) => ({ sum: x + y, from, by: name }),
      refuse: () => Promise.reject(Object.assign(new Error('no'), { code: 'DENIED' })),
    });
    const leader = await mesh.join('leader', { operations: operations('leader') });
    await mesh.fork('old', { operations: ['add', 'extra'] });
    await mesh.fork('new', { operations: ['extra'] });
    const caller = await mesh.join('caller', mesh.optionsOf?.(0));
    assert.ok(leader.isLeader);
    assert.deepEqual(await caller.dispatch('add', [1, 2]), { sum: 3, from: to('caller'), by: 'leader' });
    await assert.rejects(caller.dispatch('refuse'), { code: 'DENIED' });
    assert.equal(await caller.dispatch('extra'), 'old');
    await assert.rejects(caller.dispatch('constructor'), { code: 'NO_SUCH_OPERATION' });
  });
};
