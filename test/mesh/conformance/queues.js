const assert = require('node:assert/strict');
const { until } = require('../../support/until');
const { filled, idsOf, payloadsOf, range, where } = require('../support');

const queue = 'jobs';
const EMPTY = { queue, waiting: 0, unmatched: 0, active: 0, delayed: 0, dead: 0, consumers: 0 };

async function assertStats(peer, expected) {
  assert.deepEqual(await peer.queueStats(), [{ ...EMPTY, ...expected }]);
}

module.exports = mesh => {
  const fill = (peer, payloads, options) =>
    Promise.all(payloads.map(payload => peer.queue({ queue, payload, ...options })));

  async function consumer(clientId, subscription, options) {
    const peer = await mesh.join(clientId, options);
    await peer.queueSubscribe(queue, subscription);
    return peer;
  }

  it('deliver in order, no more than the prefetch at once, for as long as the subscription stands', async () => {
    const producer = await mesh.join('producer');
    const ids = await fill(producer, range(10), { nonce: 'n' });
    const a = await consumer('a', { prefetch: 3 });
    await assertStats(a, { waiting: 7, active: 3, consumers: 1 });
    const from = { application: 'app', clientId: 'producer' };
    assert.deepEqual({ ...a.jobs[0] }, { queue, id: ids[0], payload: 0, from, nonce: 'n', attempt: 1 });
    for (const n of range(10)) {
      assert.equal(a.jobs.length, Math.min(n + 3, 10));
      assert.equal(await a.jobs[n].ack(), true);
    }
    assert.deepEqual(payloadsOf(a.jobs), range(10));
    assert.equal(await a.jobs[0].ack(), false);
    await assertStats(producer, { consumers: 1 });
  });

  it('keep a message for a listener that is added after subscribing', async () => {
    const a = await mesh.join('a', { listen: false });
    await fill(a, [1, 2]);
    await a.queueSubscribe(queue, { prefetch: 2 });
    const got = [];
    a.on('queueMessage', job => got.push(job.payload));
    assert.deepEqual(await filled(got, 2), [1, 2]);
  });

  it('share the work, and give each message to one consumer', async () => {
    const peers = [await consumer('a', { prefetch: 50 }), await consumer('b', { prefetch: 50 })];
    await fill(peers[0], range(20));
    for (const peer of peers) await filled(peer.jobs, 10);
    assert.deepEqual(new Set(peers.flatMap(({ jobs }) => payloadsOf(jobs))), new Set(range(20)));
  });

  it('let a message that nobody matches wait, blocking no other, until metadata or consumers change', async () => {
    const a = await consumer('a');
    await fill(a, ['gpu'], { query: where('/gpu', '$eq', true) });
    await fill(a, ['shy'], { query: { clientId: 'shy', restricted: true } });
    assert.deepEqual(await fill(a, ['dropped'], { query: { application: 'none', droppable: true } }), [null]);
    await fill(a, ['optional'], { query: { ...where('/gpu', '$eq', true), optional: true } });
    await fill(a, ['plain']);
    await a.jobs[0].ack();
    await assertStats(a, { waiting: 2, unmatched: 2, active: 1, consumers: 1 });
    const shy = await consumer('shy', { prefetch: 9 }, { restricted: true, metadata: { gpu: true } });
    await a.jobs[1].ack();
    await a.updateMetadata({ gpu: true });
    assert.deepEqual(payloadsOf(await filled(a.jobs, 3)), ['optional', 'plain', 'gpu']);
    assert.deepEqual(payloadsOf(await filled(shy.jobs, 1)), ['shy']);
  });

  it('apply a selector to the consumers that have room', async () => {
    const busy = await consumer('busy', { prefetch: 9 }, { metadata: { load: 8 } });
    const idle = await consumer('idle', { prefetch: 2 }, { metadata: { load: 1 } });
    await fill(busy, range(3), { query: { selector: { $min: 'load' } } });
    assert.deepEqual(payloadsOf(await filled(idle.jobs, 2)), [0, 1]);
    assert.deepEqual(payloadsOf(await filled(busy.jobs, 1)), [2]);
  });

  it("keep a keyed message for the key's owner, and pass it on when that leaves", async () => {
    const [a, b] = [await consumer('a'), await consumer('b')];
    const keys = range(20).map(n => `k${n}`);
    const owners = idsOf((await Promise.all(keys.map(key => a.findClients({ key })))).flat());
    const keysOf = owner => keys.filter((_, n) => owners[n] === owner);
    a.on('queueMessage', job => job.ack());
    await Promise.all(keys.map(key => a.queue({ queue, payload: key, query: { key } })));
    await until(async () => (await a.queueStats())[0].waiting === keysOf('b').length - 1);
    assert.deepEqual(payloadsOf(a.jobs), keysOf('a'));
    await b.close();
    assert.deepEqual(payloadsOf(await filled(a.jobs, 20)), [...keysOf('a'), ...keysOf('b')]);
    assert.ok(a.jobs.every(({ attempt }) => attempt === 1));
  });

  it('back off after a nack, then keep a dead letter that can be read, retried and discarded', async () => {
    const a = await consumer('a');
    const times = [];
    const refuse = job => (times.push(Date.now()), job.nack({ reason: `failure ${job.attempt}` }));
    a.on('queueMessage', refuse);
    const query = { application: 'app', key: 'k' };
    const [id] = await fill(a, ['bad'], { query, attempts: 3, backoff: 60 });
    const letters = await until(async () => (await a.deadLetters(queue)).at(0));
    assert.ok(times[1] - times[0] >= 60 && times[2] - times[1] >= 120, String(times));
    const from = { application: 'app', clientId: 'a' };
    assert.deepEqual(letters, {
      queue,
      id,
      payload: 'bad',
      from,
      nonce: undefined,
      query,
      attempts: 3,
      reason: 'failure 3',
    });

    a.off('queueMessage', refuse);
    const [other] = await fill(a, ['worse']);
    await a.jobs[3].nack({ retry: false });
    assert.deepEqual(payloadsOf(await a.deadLetters(queue, { offset: 1 })), ['worse']);
    assert.deepEqual(payloadsOf(await a.deadLetters(queue, { limit: 1 })), ['bad']);
    assert.equal(await a.retryDeadLetters(queue, [id, other + 1]), 1);
    assert.deepEqual([a.jobs[4].id, a.jobs[4].attempt], [id, 1]);
    await a.jobs[4].nack({ delay: 60_000 });
    assert.equal(await a.discardDeadLetters(queue), 1);
    await assertStats(a, { delayed: 1, consumers: 1 });
  });

  it('count a listener that throws or rejects as a nack', async () => {
    const a = await consumer('a');
    const errors = [];
    a.on('error', error => errors.push(error.message));
    a.on('queueMessage', ({ attempt }) => {
      if (attempt === 1) throw new Error('thrown');
      return Promise.reject(new Error('rejected'));
    });
    await fill(a, [1], { attempts: 2, backoff: 0 });
    assert.equal((await until(async () => (await a.deadLetters(queue))[0])).reason, 'rejected');
    assert.deepEqual(errors, ['thrown', 'rejected']);
  });

  it('deliver again after the deadline, unless it is extended, and ignore a late answer', async () => {
    const a = await consumer('a', { prefetch: 2, ackDeadline: 500 });
    await fill(a, ['extended', 'late'], { backoff: 0 });
    assert.equal(await a.jobs[0].extend(60_000), true);
    const [extended, late, again] = await filled(a.jobs, 3);
    assert.deepEqual([again.payload, again.id, again.attempt], ['late', late.id, 2]);
    const answers = [late.ack(), late.nack(), late.extend(), again.extend(), again.ack(), extended.ack()];
    assert.deepEqual(await Promise.all(answers), [false, false, false, true, true, true]);
  });

  it('deliver again at once when a consumer dies, ahead of later messages', async () => {
    const a = await mesh.join('a');
    const child = await mesh.fork('child');
    await child.run(({ peer }) => peer.queueSubscribe('jobs', { prefetch: 2, ackDeadline: 600_000 }));
    await fill(a, ['poison'], { attempts: 1 });
    await fill(a, ['held', 'later'], { backoff: 600_000 });
    await child.heard('job', ({ payload }) => payload === 'held');
    await child.kill();
    assert.equal((await until(async () => (await a.deadLetters(queue))[0])).reason, 'its consumer died');
    await a.queueSubscribe(queue, { prefetch: 2 });
    assert.deepEqual(
      (await filled(a.jobs, 2)).map(({ payload, attempt }) => `${payload} ${attempt}`),
      ['held 2', 'later 1'],
    );
  });

  it('let a consumer finish what it holds after unsubscribing', async () => {
    const a = await consumer('a');
    await fill(a, [1, 2]);
    await a.queueUnsubscribe(queue);
    assert.equal(await a.jobs[0].ack(), true);
    await assertStats(a, { waiting: 1, unmatched: 1 });
    assert.equal(await a.queuePurge(queue), 1);
    assert.deepEqual(await a.queueStats(), []);
  });

  it('refuse a message past their depth, and take one again when there is room', async () => {
    const a = await consumer('a');
    await fill(a, [1, 2], { maxDepth: 2 });
    await assert.rejects(fill(a, [3], { maxDepth: 2 }), { code: 'QUEUE_FULL', message: /holds 2 messages/ });
    await a.jobs[0].ack();
    await fill(a, [4], { maxDepth: 2 });
    await a.jobs[1].ack();
    assert.deepEqual(payloadsOf(a.jobs), [1, 2, 4]);
  });

  it('belong to a namespace', async () => {
    const other = await consumer('a', {}, { namespace: 'other' });
    const a = await mesh.join('a');
    await fill(a, [1]);
    await assertStats(other, { consumers: 1 });
    assert.equal(await other.queuePurge(queue), 0);
    await assertStats(a, { waiting: 1, unmatched: 1 });
  });

  it('store each message once across the death of the leader, and leave held ones with their consumer', async () => {
    const beside = mesh.optionsOf?.(0);
    const leader = await mesh.fork('leader', beside);
    const a = await consumer('a', { prefetch: 2 }, beside);
    await fill(a, [0, 1]);
    const sending = [];
    for (let n = 2; n < 300; n++) {
      sending.push(a.queue({ queue, payload: n }));
      if (n % 20 === 0) await new Promise(setImmediate);
      if (n === 150) sending.push(leader.kill());
    }
    await Promise.all(sending);
    await assertStats(a, { waiting: 298, active: 2, consumers: 1 });
    a.on('queueMessage', job => job.ack());
    assert.deepEqual(await Promise.all(a.jobs.map(job => job.ack())), [true, true]);
    await a.queueSubscribe(queue, { prefetch: 100 });
    assert.deepEqual(payloadsOf(await filled(a.jobs, 300)), range(300));
  });

  it('subscribe again for a consumer that was taken for dead', async () => {
    const options = { ...mesh.optionsOf?.(0), grace: 200 };
    const leader = await mesh.join('leader', options);
    const child = await mesh.fork('child', options);
    const a = await mesh.join('a', options);
    await child.run(({ peer }) => peer.queueSubscribe('jobs'));
    await fill(a, [1]);
    await child.heard('job');
    child.pause();
    await leader.close();
    await until(async () => (await a.queueStats())[0].consumers === 0);
    child.resume();
    await child.heard('job', ({ attempt }) => attempt === 2);
    assert.deepEqual(await child.run(({ jobs }) => Promise.all(jobs.map(job => job.ack()))), [false, true]);
  });

  it('outlast every process', async () => {
    const first = await consumer('first');
    await fill(first, ['dead', 'held', 'waiting']);
    await first.jobs[0].nack({ retry: false });
    await first.close();
    const second = await consumer('second', { prefetch: 9 });
    assert.deepEqual(payloadsOf(await filled(second.jobs, 2)), ['held', 'waiting']);
    assert.deepEqual(payloadsOf(await second.deadLetters(queue)), ['dead']);
  });
};
