// Every leader works out who has each job from the log alone, so this drives the machines with no leader around them.
const assert = require('node:assert/strict');
const { Queues } = require('../../dist/mesh/queues/machine');
const { Peers } = require('../../dist/state/engine/peers');
const { State } = require('../../dist/state/engine/state');
const { range, where } = require('./support');

const QUEUES = ['n/p', 'n/q'];
const PEERS = range(5).map(n => `peer${n}`);
/** Each with the same test, written plainly. */
const QUERIES = [
  [{}, () => true],
  [where('/load', '$lt', 2), ({ load }) => load < 2],
  [where('/gpu', '$eq', true), ({ gpu }) => gpu],
  [{ selector: { $avg: 'load' } }, () => true],
  [{ ...where('/load', '$eq', 3), selector: { $min: 'load' } }, ({ load }) => load === 3],
];

function replica(chunks = []) {
  const state = new State();
  const peers = new Peers(state, () => {});
  const queues = new Queues({ peers });
  state.machines.set('peers', peers).set('queues', queues);
  for (const chunk of chunks) state.load(chunk);
  const sent = [];
  const watch = id => queues.watch(null, { id }, text => sent.push([id, JSON.parse(text)])).snapshot;
  const held = id => watch(id).map(text => JSON.parse(text));
  PEERS.forEach(watch);
  return { state, peers, queues, sent, held };
}

async function simulate(seed) {
  const below = n => (seed = (seed * 48271) % 2147483647) % n;
  const oneOf = list => list[below(list.length)];
  const whole = replica();
  let restored = replica();
  const open = new Map();
  const prefetches = new Map();
  let time = 0;

  function nextCommand(id) {
    const data = { namespace: 'n', application: 'a', clientId: id, metadata: { load: below(4), gpu: below(4) === 0 } };
    if (!whole.peers.get(id)) return ['peers', ['join', { id, name: id, host: 'h', data }, []]];
    const queue = oneOf(QUEUES);
    const [delivery, from, job] = oneOf(whole.held(id).concat([[0, queue, 0]]));
    const query = below(QUERIES.length);
    const spec = [JSON.stringify(QUERIES[query][0]), oneOf([null, `k${below(9)}`]), String(query), 3, below(3) * 9];
    return oneOf([
      ...Array(5).fill(['queues', ['add', queue, 60, spec]]),
      ...Array(7).fill(['queues', ['ack', from, job, delivery]]),
      ...Array(2).fill(['queues', ['subscribe', queue, below(4), 40 + below(99)]]),
      ['queues', ['nack', from, job, delivery, 'no', oneOf([null, false, 5])]],
      ['queues', ['extend', from, job, delivery, null]],
      ['queues', ['tick']],
      ['peers', ['data', data]],
      oneOf([
        ['peers', ['leave', id]],
        ['queues', ['quit']],
        ['queues', ['retry', queue, null]],
      ]),
    ]);
  }

  for (let seq = 1; seq <= 1200; seq++) {
    const id = oneOf(PEERS);
    const [machine, command] = nextCommand(id);
    time += below(3);
    const apply = ({ state }) => state.apply(['w', seq, 1, seq - 1, id, [machine, structuredClone(command)]], time);
    const answer = apply(whole);
    assert.equal(apply(restored), answer);
    const sent = whole.sent.splice(0);
    assert.deepEqual(restored.sent.splice(0), sent);

    const [[, result] = []] = JSON.parse(answer || '[]');
    if (command[0] === 'add' && result !== 'QUEUE_FULL') open.set(result, { queue: command[1], spec: command[3] });
    if (command[0] === 'ack' && result !== false) assert.ok(open.delete(command[2]));
    if (command[0] === 'subscribe') prefetches.set(id + command[1], command[2]);
    if (command[0] === 'quit' || command[0] === 'leave') QUEUES.forEach(queue => prefetches.delete(id + queue));
    const wants = (peer, query) => QUERIES[query][1](whole.peers.get(peer).data.metadata);
    for (const [peer, [, queue, job, , query]] of sent) {
      assert.ok(open.has(job) && wants(peer, query), 'a job went to the wrong peer');
      assert.ok(whole.held(peer).filter(each => each[1] === queue).length <= prefetches.get(peer + queue));
    }

    const stats = whole.queues.call(['stats', 'n']);
    assert.deepEqual(restored.queues.call(['stats', 'n']), stats);
    const stored = stats.reduce((sum, each) => sum + each.waiting + each.active + each.delayed + each.dead, 0);
    assert.equal(stored, open.size, 'a job was lost or doubled');
    if (below(20) > 0) continue;

    const records = [...whole.queues.save()].flatMap(([kind, jobs]) => (kind === 'jobs' ? jobs : []));
    for (const [job] of records.filter(record => record.length === 6 && record[1] === null)) {
      const { queue, spec } = open.get(job);
      const hasRoom = peer => whole.held(peer).filter(each => each[1] === queue).length < prefetches.get(peer + queue);
      assert.ok(!PEERS.some(peer => hasRoom(peer) && wants(peer, spec[2])), 'a job waits for an idle consumer');
    }
    restored = replica(await restored.state.save());
    assert.equal(restored.queues.size, whole.queues.size);
  }
  return whole.queues.lastTurn;
}

describe('replicas of the queues', () => {
  it('lose no job, leave no consumer idle, and decide alike whether or not they began from a snapshot', async () => {
    for (const seed of range(Number(process.env.MESH_SEEDS ?? 4))) assert.ok((await simulate(seed + 1)) > 100);
  });

  it('refuse a 100,001st distinct query, and more than 512 MiB, and have all their room back once purged', () => {
    const { queues } = replica();
    const add = (query, body = '1') =>
      queues.apply(['add', 'n/q', 1e6, [JSON.stringify(query), null, body, 1, 0]], '', 0);
    for (const n of range(100_000)) add({ clientId: `c${n}` });
    assert.throws(() => add({}), { code: 'QUEUE_FULL', message: /100000 different queries/ });
    add({ clientId: 'c0' });
    assert.deepEqual([queues.apply(['purge', 'n/q'], '', 0), queues.size], [100_001, 0]);
    const body = 'x'.repeat(2 ** 20);
    for (let n = 0; n < 511; n++) add({}, body);
    assert.throws(() => add({}, body), { code: 'QUEUE_FULL', message: /512 MiB/ });
  });
});
