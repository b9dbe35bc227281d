// Producers and consumers of stored jobs, on a mesh or BullMQ.
const assert = require('node:assert/strict');
const { Queue, Worker } = require('bullmq');
const { joinMesh } = require('cluster-baton/mesh');
const { Redis } = require('ioredis');
const { throughput } = require('../harness/measure');

const queue = 'jobs';
const WINDOW = 256;
const BULK = 64;
const NOBODY = { ops: [{ path: '/gpu', op: '$eq', to: { value: true } }] };
const maxDepth = 2_000_000;
const redisAt = url => new Redis(url, { maxRetriesPerRequest: null, enableAutoPipelining: true });
let peer;
let bull;
let acknowledged = () => {};

exports.join = async url => {
  if (url.startsWith('file:')) peer = await joinMesh(url, { application: 'bench' });
  else bull = new Queue(queue, { connection: redisAt(url), defaultJobOptions: { removeOnComplete: true } });
};

exports.consume = async url => {
  if (bull) {
    const worker = new Worker(queue, async () => {}, { connection: redisAt(url), concurrency: WINDOW });
    await worker.on('completed', job => acknowledged(job.data.n)).waitUntilReady();
    return;
  }
  peer.on('queueMessage', job => job.ack().then(isStored => isStored && acknowledged(job.payload.n)));
  await peer.queueSubscribe(queue, { prefetch: WINDOW });
};

/** Resolves once each of the jobs 0 to `count` - 1 has had its acknowledgement confirmed, exactly once. */
exports.expect = count =>
  new Promise((resolve, reject) => {
    const seen = new Set();
    acknowledged = n => {
      if (seen.has(n) || !(n < count)) reject(new Error(`job ${n} was not expected`));
      else if (seen.add(n).size === count) resolve();
    };
  });

exports.produce = ({ count, size, inBulk, unmatched }) => {
  const text = 'x'.repeat(size);
  if (peer) {
    const query = unmatched ? NOBODY : undefined;
    return throughput(n => peer.queue({ queue, query, maxDepth, payload: { n, text } }), { count, inFlight: WINDOW });
  }
  if (!inBulk) return throughput(n => bull.add('job', { n, text }), { count, inFlight: WINDOW });
  const bulkAt = at => Array.from({ length: BULK }, (_, n) => ({ name: 'job', data: { n: at * BULK + n, text } }));
  return throughput(at => bull.addBulk(bulkAt(at)), { count: count / BULK, inFlight: WINDOW / BULK });
};

/** Acknowledges `count` jobs and adds one for each, so that the backlog stays as deep as it was. */
exports.cycle = async count => {
  const [before] = await peer.queueStats();
  const start = performance.now();
  let [done, last, longest] = [0, start, 0];
  await new Promise((resolve, reject) => {
    peer.on('queueMessage', job => {
      const steps = Promise.all([job.ack(), peer.queue({ queue, maxDepth, payload: job.payload })]);
      steps.then(() => ++done === count && resolve(), reject);
      if (done % 16 === 0) longest = Math.max(longest, -last + (last = performance.now()));
    });
    peer.queueSubscribe(queue, { prefetch: WINDOW }).catch(reject);
  });
  const value = (count * 1000) / (performance.now() - start);
  await peer.queueUnsubscribe(queue);
  assert.equal((await peer.queueStats())[0].waiting, before.waiting);
  peer.removeAllListeners('queueMessage');
  return { value, 'longest pause ms': longest };
};

/** Takes and acknowledges `count` jobs, and adds none. */
exports.drain = async count => {
  const start = performance.now();
  let [taken, done] = [0, 0];
  const spare = [];
  await new Promise((resolve, reject) => {
    peer.on('queueMessage', job => {
      if (++taken > count) spare.push(job);
      else
        job
          .ack()
          .then(isStored => (isStored ? ++done === count && resolve() : reject(new Error('a late ack'))), reject);
    });
    peer.queueSubscribe(queue, { prefetch: WINDOW }).catch(reject);
  });
  const value = (count * 1000) / (performance.now() - start);
  await peer.queueUnsubscribe(queue);
  await Promise.all(spare.map(job => job.nack({ delay: 0 })));
  peer.removeAllListeners('queueMessage');
  return value;
};
