const assert = require('node:assert/strict');
const { once } = require('node:events');
const { setTimeout: sleep } = require('node:timers/promises');
const { until } = require('../../support/until');
const { filled, idsOf, range, where } = require('../support');

module.exports = mesh => {
  const beside = options => ({ ...mesh.optionsOf?.(0), ...options });

  it('keeps metadata, and neither loses nor misreports a peer that is slow to come back', async () => {
    const options = beside({ grace: 1500 });
    const leader = await mesh.fork('leader', options);
    const slow = await mesh.fork('slow', { ...options, metadata: { load: 9 } });
    const a = await mesh.join('a', { ...options, metadata: { load: 5 } });
    await slow.run(({ peer }) => peer.updateMetadata({ load: 1 }));
    const seen = [];
    await a.watchClients({}, (event, { clientId }) => seen.push(`${event} ${clientId}`));
    slow.pause();
    await Promise.all([once(a, 'stale'), leader.kill()]);
    await until(() => a.isLeader && !a.stale);
    const answers = Promise.all([
      a.request({ query: where('/load', '$eq', 1), payload: 1 }),
      a.request({ query: { selector: { $min: 'load' } }, payload: 2 }),
      a.broadcast({ query: where('/load', '$gt', 0), payload: 3 }),
      a.findClients(where('/load', '$gt', 0)).then(found => idsOf(found).sort()),
    ]);
    await sleep(200);
    slow.resume();
    assert.deepEqual(await answers, ['slow', 'slow', 2, ['a', 'slow']]);
    await slow.heard('message', payload => payload === 3);
    assert.deepEqual(slow.told('message'), [1, 2, 3]);
    assert.deepEqual((await filled(seen, 4)).slice(3), ['leave leader']);
  });

  it('reports a peer that stays away, and takes it back when it returns', async () => {
    const options = beside({ grace: 200 });
    const leader = await mesh.join('leader', options);
    const away = await mesh.fork('away', { ...options, metadata: { x: 1 } });
    const a = await mesh.join('a', options);
    const seen = [];
    await a.watchClients({ clientId: 'away' }, event => seen.push(event));
    away.pause();
    await leader.close();
    assert.deepEqual(await filled(seen, 2), ['join', 'leave']);
    await assert.rejects(a.send({ query: where('/x', '$eq', 1) }), { code: 'NO_ROUTE' });
    away.resume();
    assert.deepEqual(await filled(seen, 3), ['join', 'leave', 'join']);
    assert.equal(await a.request({ query: where('/x', '$eq', 1) }), 'away');
  });

  it('accepts messages all through a handover', async () => {
    const leader = await mesh.join('leader', beside());
    const [a, b] = [await mesh.join('a', beside()), await mesh.join('b', beside())];
    const closing = leader.close();
    for (const n of range(100)) await a.send({ query: { application: 'app', clientId: 'b' }, payload: n });
    await closing;
    await a.send({ query: { application: 'app', clientId: 'b' }, payload: 100 });
    assert.deepEqual(
      (await filled(b.messages, 101)).map(({ payload }) => payload),
      range(101),
    );
  });
};
