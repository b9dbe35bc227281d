const assert = require('node:assert/strict');
const fs = require('node:fs');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');
const { scratch } = require('../support/install');
const { freePort } = require('../support/ports');
const { until } = require('../support/until');
const { runNode } = require('./example');
const { getJson } = require('./http');

describe('examples/pm2 under PM2 in cluster mode', function () {
  this.timeout(60000);
  let home, port, env;

  const pm2 = async (...args) => (await runNode([require.resolve('pm2/bin/pm2'), ...args], env)).stdout;
  const workerPids = async () => JSON.parse(await pm2('jlist')).map(worker => worker.pid);
  const lines = file => fs.readFileSync(path.join(home, file), 'utf8').split('\n').filter(Boolean);

  before(async () => {
    [home, port] = [scratch('pm2'), await freePort()];
    // Without this file PM2's first run calls its makers' version server, whatever the environment says.
    fs.writeFileSync(path.join(home, 'touch'), '');
    fs.writeFileSync(path.join(home, 'jobs.log'), '');
    env = {
      PM2_HOME: home,
      PM2_DISABLE_VERSION_CHECK: 'true',
      PM2_NO_INTERACTION: 'true',
      TMPDIR: home,
      CLUSTER_BATON_SCOPE: home,
      PORT: port,
      DATA_DIR: home,
      REPORT_EVERY_MS: 20,
    };
    await pm2('start', 'examples/pm2/ecosystem.config.js');
  });

  after(() => pm2('kill'));

  it('fails no call through `pm2 reload`, and runs the job in one worker at a time', async () => {
    const old = await workerPids();
    assert.equal(old.length, 4);
    await until(() => lines('jobs.log').some(line => line.startsWith('job counted')), 'the job to run');

    const answers = [];
    const failures = [];
    let loading = true;
    const load = Array.from({ length: 8 }, async (_, caller) => {
      for (let call = 0; loading; call++) {
        const url = `/${caller}/${call}`;
        await getJson(port, url).then(
          answer => answers.push({ ...answer, url }),
          error => failures.push(error.message),
        );
        await sleep(2); // Leaves processor time for the workers that are starting.
      }
    });
    let fresh;
    try {
      await pm2('reload', 'orders');
      fresh = await workerPids();
      await until(() => fresh.every(pid => answers.some(answer => answer.worker === pid)), 'each new worker to answer');
    } finally {
      loading = false;
      await Promise.all(load);
    }

    assert.deepEqual(failures, []);
    assert.equal(new Set([...old, ...fresh]).size, 8);
    assert.ok(old.every(pid => answers.some(answer => answer.worker === pid)));
    assert.deepEqual(
      lines('orders.log').map(line => JSON.parse(line)),
      answers.sort((a, b) => a.number - b.number).map(({ url }, i) => ({ number: i + 1, url })),
    );

    const last = `job counted ${answers.length} orders in `;
    await until(() => fresh.some(pid => lines('jobs.log').includes(last + pid)), 'the job to run in a new worker');
    let running;
    for (const line of lines('jobs.log')) {
      const [, verb, pid] = /^job (\w+) .*?(\d+)$/.exec(line);
      assert.equal(running, verb === 'started' ? undefined : pid, `"${line}" while the job ran in ${running}`);
      running = verb === 'stopped' ? undefined : pid;
    }
  });
});
