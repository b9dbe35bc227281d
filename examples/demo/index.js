// Four workers share one upstream connection, and go on when the worker that holds it is killed.
const assert = require('node:assert/strict');
const nodeCluster = require('node:cluster');
const { on, once } = require('node:events');
const path = require('node:path');
const { startUpstream } = require('./upstream');

const WORKERS = 4;
const CALLS = 1000;

/** The named field of the worker's next message that has one. */
async function next(worker, field) {
  for await (const [message] of on(worker, 'message', { close: ['exit'] })) {
    if (field in message) return message[field];
  }
  throw new Error(`worker ${worker.process.pid} exited early`);
}

async function agreedLeader(workers) {
  const pids = new Set(await Promise.all(workers.map(worker => next(worker, 'leader'))));
  assert.equal(pids.size, 1, 'the workers agree on one leader');
  return workers.find(worker => pids.has(worker.process.pid));
}

async function takeTickets(workers, leader, upstream) {
  for (const worker of workers) worker.send({ take: CALLS });
  const taken = await Promise.all(workers.map(worker => next(worker, 'taken')));
  workers.forEach((worker, i) => {
    const role = worker === leader ? 'leader  ' : 'follower';
    console.log(`  ${role} ${worker.process.pid}: ${taken[i].length} calls answered`);
  });
  console.log(`  upstream connections: ${upstream.open} open, ${upstream.opened} ever opened\n`);
  assert.equal(upstream.open, 1, 'the workers share one connection');
  return taken.flat();
}

async function main() {
  const upstream = await startUpstream();
  console.log(`Starting ${WORKERS} workers that take tickets from a server on 127.0.0.1:${upstream.port}.`);
  nodeCluster.setupPrimary({ exec: path.join(__dirname, 'worker.js') });
  const workers = Array.from({ length: WORKERS }, () => nodeCluster.fork({ UPSTREAM_PORT: upstream.port }));
  const first = await agreedLeader(workers);
  const before = await takeTickets(workers, first, upstream);

  console.log(`Killing the leader, ${first.process.pid}, with SIGKILL.`);
  const survivors = workers.filter(worker => worker !== first);
  const killedAt = performance.now();
  first.process.kill('SIGKILL');
  const second = await agreedLeader(survivors);
  console.log(`Worker ${second.process.pid} took over in ${Math.round(performance.now() - killedAt)} ms.`);
  const after = await takeTickets(survivors, second, upstream);

  const calls = before.length + after.length;
  assert.equal(new Set([...before, ...after]).size, calls, 'no ticket is given twice');
  assert.equal(upstream.tickets, calls, 'no call runs twice');
  console.log(`${calls} calls got ${upstream.tickets} different tickets.`);

  // Followers first, so that nobody takes over only to close.
  for (const worker of [...survivors.filter(other => other !== second), second]) {
    const [code] = await once(worker.disconnect(), 'exit');
    assert.equal(code, 0, 'a closed worker exits by itself');
  }
  upstream.close();
}

void main();
