const assert = require('node:assert/strict');
const { filled, idsOf, payloadsOf, where } = require('../support');

module.exports = mesh => {
  it('are found with their ids and metadata, until they close', async () => {
    const a = await mesh.join('a', { metadata: { zone: 'eu', disks: [{ free: 3 }] } });
    const b = await mesh.join(undefined, { application: 'other', address: 'http://127.0.0.1:1/' });
    const common = { pid: process.pid, restricted: false };
    assert.deepEqual(await a.findClients(), [
      { ...common, application: 'app', clientId: 'a', address: null, metadata: { zone: 'eu', disks: [{ free: 3 }] } },
      { ...common, application: 'other', clientId: b.clientId, address: 'http://127.0.0.1:1', metadata: {} },
    ]);
    assert.deepEqual(idsOf(await b.findClients(where('/disks/0/free', '$gt', 2))), ['a']);
    await b.close();
    assert.deepEqual(await a.findClients({ application: 'other' }), []);
    await assert.rejects(b.findClients(), { code: 'CLOSED' });
  });

  it('cannot share a client id within an application', async () => {
    const first = await mesh.join('a');
    await assert.rejects(mesh.join('a'), { code: 'NAME_TAKEN' });
    await mesh.join('a', { application: 'other' });
    await first.close();
    await mesh.join('a');
  });

  it('are routed to by an update as soon as it resolves', async () => {
    const [a, b] = [await mesh.join('a'), await mesh.join('b')];
    for (let n = 0; n < 20; n++) {
      await b.updateMetadata({ n });
      await assert.rejects(a.send({ query: where('/n', '$lt', n) }), { code: 'NO_ROUTE' });
      await a.send({ query: where('/n', '$eq', n), payload: n });
    }
    assert.equal((await filled(b.messages, 20)).at(-1).payload, 19);
  });

  it('merge updates by top-level key, also those made at once', async () => {
    const a = await mesh.join('a', { metadata: { keep: 1, drop: 2, disk: { free: 1, size: 2 } } });
    await Promise.all([a.updateMetadata({ drop: undefined, x: 1 }), a.updateMetadata({ disk: { free: 5 } })]);
    await assert.rejects(a.updateMetadata({ keep: 9, bad: [NaN] }), { code: 'BAD_VALUE', message: /NaN at bad\.0/ });
    await a.updateMetadata({ y: null });
    const expected = { keep: 1, disk: { free: 5 }, x: 1, y: null };
    assert.deepEqual(a.metadata, expected);
    assert.deepEqual((await a.findClients())[0].metadata, expected);
  });

  it('never meet those of another namespace', async () => {
    const a = await mesh.join('a', { namespace: 'one', operations: { secret: () => 1 } });
    const b = await mesh.join('b', { namespace: 'two' });
    const seen = [];
    await b.watchClients({ restricted: true }, (event, { clientId }) => seen.push(`${event} ${clientId}`));
    await a.updateMetadata({ x: 1 });
    assert.deepEqual(idsOf(await b.findClients({ restricted: true })), ['b']);
    await assert.rejects(b.send({ query: { application: 'app', clientId: 'a' } }), { code: 'NO_ROUTE' });
    await assert.rejects(b.dispatch('secret'), { code: 'NO_SUCH_OPERATION' });
    assert.equal(await b.broadcast({ query: { ...where('/x', '$eq', 1), optional: true }, payload: 'two' }), 1);
    await a.broadcast({ query: {}, payload: 'one' });
    await mesh.join('a', { namespace: 'two' });
    assert.deepEqual(payloadsOf(await filled(a.messages, 1)), ['one']);
    assert.deepEqual(await filled(seen, 2), ['join b', 'join a']);
  });

  it('are reached, if restricted, only by a query that asks, and by replies', async () => {
    const open = await mesh.join('open');
    const shy = await mesh.join('shy', { restricted: true });
    assert.deepEqual(idsOf(await open.findClients()), ['open']);
    assert.deepEqual(idsOf(await open.findClients({ restricted: true })), ['open', 'shy']);
    await assert.rejects(open.send({ query: { clientId: 'shy', optional: true } }), { code: 'NO_ROUTE' });
    await open.send({ query: { clientId: 'shy', restricted: true }, payload: 1 });
    assert.deepEqual(payloadsOf(await filled(shy.messages, 1)), [1]);
    open.on('message', message => message.reply('back'));
    assert.equal(await shy.request({ query: {} }), 'back');
  });

  it('are watched as they join, change, cease to match and die', async () => {
    const watcher = await mesh.join('watcher');
    const early = await mesh.join('early', { metadata: { load: 1 } });
    const seen = [];
    const watch = await watcher.watchClients(where('/load', '$lt', 5), (event, { clientId, metadata }) =>
      seen.push(`${event} ${clientId} ${metadata.load}`),
    );
    assert.deepEqual(seen, ['join early 1']);
    for (const load of [2, 2, 7, 8, 3]) await early.updateMetadata({ load });
    await (await mesh.fork('late', { metadata: { load: 0 } })).kill();
    const changes = ['update early 2', 'leave early 2', 'join early 3', 'join late 0', 'leave late 0'];
    assert.deepEqual((await filled(seen, 6)).slice(1), changes);
    watch.close();
    await early.close();
    await watcher.findClients();
    assert.equal(seen.length, 6);
  });
};
