// Three worker processes take tasks by their load, and one is killed with a task in hand.
// Run it with: node examples/worker-pool/index.js
const { fork } = require('node:child_process');
const { on, once } = require('node:events');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { joinMesh } = require('cluster-baton/mesh');

const LEAST_LOADED = { application: 'worker', selector: { $min: 'load' } };
const TASKS = { film: 4000, album: 3500, icon1: 10, icon2: 10, icon3: 10 };

async function main(url) {
  const boss = await joinMesh(url, { application: 'boss' });
  const workers = new Map(['a', 'b', 'c'].map(id => [id, fork(require.resolve('./worker'), [url, id])]));
  await Promise.all([...workers.values()].map(worker => once(worker, 'message')));

  const reports = on(boss, 'message');
  const finished = new Set();
  /** Prints the workers' reports until `isAwaited` accepts one, and resolves to the worker that sent it. */
  async function follow(isAwaited) {
    for (;;) {
      const [{ from, payload }] = (await reports.next()).value;
      console.log(`worker ${from.clientId} ${payload.step} ${payload.name}`);
      if (payload.step === 'finished') finished.add(payload.name);
      if (isAwaited(payload)) return from.clientId;
    }
  }

  const takenBy = {};
  for (const [name, ms] of Object.entries(TASKS)) {
    await boss.queue({ queue: 'tasks', query: LEAST_LOADED, payload: { name, ms } });
    takenBy[name] = await follow(report => report.name === name && report.step === 'started');
  }

  console.log(`killing worker ${takenBy.film}`);
  workers.get(takenBy.film).kill('SIGKILL');
  workers.delete(takenBy.film);
  await follow(() => finished.size === Object.keys(TASKS).length);
  console.log(`all ${finished.size} tasks are done`);

  await Promise.all([...workers.values()].map(worker => (worker.disconnect(), once(worker, 'exit'))));
  await boss.close();
}

const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'worker-pool-'));
void main(`file:${folder}`).finally(() => fs.rmSync(folder, { recursive: true }));
