// The leader's choice of who gets each job, with no socket or disk around it.
const assert = require('node:assert/strict');
const { Queues } = require('../../dist/mesh/queues/machine');

const QUEUE = 'default/jobs';
const WINDOW = 256;
const peer = { id: 'consumer', name: 'consumer', data: { metadata: {} } };
const queues = new Queues({ peers: { get: () => peer } });
const apply = command => queues.apply(command, peer.id, 0);
let added = 0;
let delivered = 0;
queues.watch(null, peer, () => delivered++);

exports.add = count => {
  for (let n = 0; n < count; n++) {
    const body = JSON.stringify(['bench', 'producer', null, { n: added++, text: 'x'.repeat(20) }]);
    apply(['add', QUEUE, 2_000_000, ['{}', null, body, 5, 1000]]);
  }
};

/** Delivers and acknowledges about `count` jobs, then puts as many back. Gives the microseconds for each. */
exports.measure = count => {
  const windows = Math.floor(count / WINDOW);
  delivered = 0;
  const start = performance.now();
  apply(['subscribe', QUEUE, WINDOW, 30_000]);
  for (let window = 1; window <= windows; window++) {
    if (window === windows) apply(['subscribe', QUEUE, 0, 0]);
    for (const { id, delivery } of queues.timers.items.slice()) apply(['ack', QUEUE, id, delivery]);
  }
  const elapsed = performance.now() - start;
  assert.equal(delivered, windows * WINDOW);
  exports.add(delivered);
  return (elapsed * 1000) / delivered;
};
