const assert = require('node:assert/strict');
const { joinMesh } = require('cluster-baton/mesh');
const { openStore } = require('cluster-baton/state');
const { until } = require('../support/until');
const { filled, mpmPlace, payloadsOf, range, useMesh } = require('./support');

describe('a mesh, given too much or the wrong thing', () => {
  const mesh = useMesh();
  const queue = 'jobs';

  it('refuses it, naming the cause, and goes on working', async () => {
    const a = await mesh.join('a');
    const query = {};
    for (const [attempt, code, message] of [
      [() => joinMesh(mesh.url), 'BAD_ARGUMENT', /takes an object/],
      [() => joinMesh(mesh.url, {}), 'BAD_ARGUMENT', /application/],
      [() => joinMesh('./mesh', { application: 'a' }), 'BAD_URL', /file:/],
      [() => joinMesh('mpm:', { application: 'a' }), 'BAD_URL', /id/],
      [() => openStore('mpm:x'), 'BAD_URL', /only for a mesh/],
      [() => mesh.join('b', { nameSpace: 'x' }), 'BAD_ARGUMENT', /no "nameSpace"/],
      [() => mesh.join('b', { namespace: 'x/y' }), 'BAD_ARGUMENT', /namespace/],
      [() => mesh.join('b', { restricted: 'no' }), 'BAD_ARGUMENT', /restricted/],
      [() => mesh.join('b', { operations: { x: 1 } }), 'BAD_ARGUMENT', /operations/],
      [() => mesh.join('b', { operations: new Map([['x', () => 1]]) }), 'BAD_ARGUMENT', /plain object/],
      [() => mesh.join('b', { restricted: true, operations: { x() {} } }), 'BAD_ARGUMENT', /restricted peer/],
      [() => a.proxy(query, { route: '/', signal: new AbortController() }), 'BAD_ARGUMENT', /AbortSignal/],
      [() => mesh.join('b', { metadata: [] }), 'BAD_ARGUMENT', /metadata/],
      [() => a.updateMetadata({ x: 'x'.repeat(70_000) }), 'TOO_LARGE', /metadata/],
      [() => a.send({ payload: 1 }), 'BAD_QUERY', /query/],
      [() => a.send({ query, payload: { at: new Date() } }), 'BAD_VALUE', /Date at at/],
      [() => a.send({ query, payload: Buffer.alloc(2 ** 22 + 1) }), 'TOO_LARGE', /payload/],
      [() => a.send({ query, nonce: 1 }), 'BAD_ARGUMENT', /nonce/],
      [() => a.request({ query, timeout: -1 }), 'BAD_ARGUMENT', /timeout/],
      [() => a.watchClients({ key: 'k' }, () => {}), 'BAD_ARGUMENT', /no "key"/],
      [() => a.watchClients({}), 'BAD_ARGUMENT', /listener/],
      [() => a.queue({ queue, target: {}, payload: 1 }), 'BAD_ARGUMENT', /no "target"/],
      [() => a.queue({ queue: '', payload: 1 }), 'BAD_ARGUMENT', /name/],
      [() => a.queue({ queue }), 'BAD_VALUE', /undefined/],
      [() => a.queue({ queue, payload: 'x'.repeat(2 ** 20) }), 'TOO_LARGE', /payload/],
      [() => a.queue({ queue, payload: 1, attempts: 0 }), 'BAD_ARGUMENT', /attempts/],
      [() => a.queueSubscribe(queue, { prefetch: 1.5 }), 'BAD_ARGUMENT', /prefetch/],
      [() => a.discardDeadLetters(queue, 1), 'BAD_ARGUMENT', /ids/],
    ]) {
      await assert.rejects(attempt(), { code, message }, String(attempt));
    }
    await a.send({ query, payload: 'still' });
    assert.deepEqual(payloadsOf(await filled(a.messages, 1)), ['still']);
    assert.deepEqual(await a.queueStats(), []);
  });

  it('has no queues without storage', async () => {
    const { url, options } = await mpmPlace();
    const a = await joinMesh(url, { application: 'a', ...options });
    const attempts = [a.queue({ queue, payload: 1 }), a.queueSubscribe(queue), a.queueStats()];
    await Promise.all(attempts.map(each => assert.rejects(each, { code: 'NO_STORAGE' }))).finally(() => a.close());
  });

  it('keeps 10,000 messages for a peer that does not listen, then refuses requests', async () => {
    const a = await mesh.join('a', { listen: false });
    await Promise.all(range(10_001).map(payload => a.send({ query: {}, payload })));
    await assert.rejects(a.request({ query: {} }), { code: 'NO_HANDLER' });
    const got = [];
    a.on('message', ({ payload }) => got.push(payload));
    assert.deepEqual(await filled(got, 10_000), range(10_000));
  });

  it('gives a consumer no more than 8 MiB at once, and loses no job to one that falls behind', async () => {
    const a = await mesh.join('a');
    const child = await mesh.fork('child');
    const names = range(5).map(n => `q${n}`);
    await child.run(({ peer }, all) => {
      const got = (globalThis.got = []);
      peer.removeAllListeners('queueMessage').on('queueMessage', job => got.push(job.id));
      return Promise.all(all.map(name => peer.queueSubscribe(name, { prefetch: 100 })));
    }, names);
    child.pause();
    const payload = 'x'.repeat(2 ** 20 - 2);
    for (const name of names) await Promise.all(range(9).map(() => a.queue({ queue: name, payload })));
    for (const { active, waiting } of await a.queueStats()) assert.deepEqual([active, waiting], [8, 1]);
    child.resume();
    await until(() => child.run(() => globalThis.got.length >= 40));
    const got = await child.run(() => globalThis.got);
    assert.deepEqual([got.length, new Set(got).size], [40, 40]);
  });

  it('still hands over what it kept after removeAllListeners', async () => {
    const a = (await mesh.join('a')).removeAllListeners();
    await a.queueSubscribe(queue);
    await a.send({ query: {}, payload: 'kept' });
    await a.queue({ queue, payload: 'job' });
    const got = [];
    a.on('message', each => got.push(each)).on('queueMessage', each => got.push(each));
    await a.send({ query: {}, payload: 'later' });
    assert.deepEqual(payloadsOf(await filled(got, 3)), ['kept', 'job', 'later']);
  });

  it('refuses a subscription made while closing, which would use up attempts', async () => {
    const [a, b] = [await mesh.join('a'), await mesh.join('b')];
    await a.queue({ queue, payload: 1, attempts: 1 });
    await Promise.all([b.close(), assert.rejects(b.queueSubscribe(queue), { code: 'CLOSED' })]);
    await a.queueSubscribe(queue);
    const [job] = await filled(a.jobs, 1);
    assert.equal(job.attempt, 1);
  });

  it('refuses a retry that is no boolean, and leaves the job held', async () => {
    const a = await mesh.join('a');
    await a.queueSubscribe(queue);
    await a.queue({ queue, payload: 1 });
    const [job] = await filled(a.jobs, 1);
    assert.throws(() => job.nack({ retry: 0 }), { code: 'BAD_ARGUMENT' });
    assert.equal(await job.ack(), true);
  });
});
