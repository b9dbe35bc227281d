const assert = require('node:assert/strict');
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const path = require('node:path');
const readline = require('node:readline');
const { bareEnv, install, scratch, tarball } = require('../support/install');
const { freePort } = require('../support/ports');
const { until } = require('../support/until');
const { getJson, serveHttp } = require('./http');

/** The server that examples/egg-plugin talks to. */
async function startFlagServer() {
  const flags = { theme: 'light' };
  const streams = new Set();
  const writes = [];
  const sendFlags = stream => stream.write(`${JSON.stringify(flags)}\n`);
  const server = await serveHttp((request, response, url, body) => {
    if (request.method === 'GET') {
      streams.add(response.on('close', () => streams.delete(response)));
      sendFlags(response);
      return;
    }
    const name = path.basename(url.pathname);
    writes.push({ name, value: (flags[name] = JSON.parse(body)) });
    streams.forEach(sendFlags);
    response.end();
  });
  return { ...server, streams, written: name => writes.filter(write => write.name === name).map(write => write.value) };
}

/** egg's master, which starts an agent and two workers in its own process group. */
function startEgg(project, args, env) {
  const master = spawn(process.execPath, ['start.js', ...args], { cwd: project, env, detached: true });
  const closed = once(master, 'close');
  const reports = [];
  let output = '';
  let running = true;
  master.on('close', () => (running = false));
  master.stderr.on('data', chunk => (output += chunk));
  readline.createInterface({ input: master.stdout }).on('line', line => {
    if (line.startsWith('REPORT ')) reports.push(JSON.parse(line.slice('REPORT '.length)));
    output += `${line}\n`;
  });
  const reported = event => reports.filter(report => report.event === event);
  return {
    reported,
    output: () => output,
    waitFor: (event, count) =>
      until(() => {
        assert.ok(running, 'egg exited');
        return reported(event).length >= count && reported(event);
      }, `${count} of "${event}"`),
    stop: () => master.kill('SIGTERM') && closed,
    kill: () => running && process.kill(-Number(master.pid), 'SIGKILL') && closed,
  };
}

function describeApp(getProject, how, build, { failover = true } = {}) {
  describe(`started by ${how}('egg')`, () => {
    let upstream, egg, port, watched, logs, workers;

    before(async () => {
      [upstream, port, watched, logs] = [
        await startFlagServer(),
        await freePort(),
        scratch('watched'),
        scratch('logs'),
      ];
      const env = bareEnv(logs, {
        EGG_SERVER_ENV: 'prod',
        FLAGS_URL: `http://${upstream.address}`,
        WATCHED_DIR: watched,
        LOG_DIR: logs,
        NODE_V8_COVERAGE: '',
      });
      egg = startEgg(getProject(), [how, port], env);
    });

    afterEach(function () {
      if (this.currentTest.state === 'failed') console.log(egg.output());
    });

    after(async () => {
      await egg?.kill();
      upstream?.close();
    });

    async function bothWorkersSeeTheme(theme) {
      await getJson(port, `/set?name=theme&value=${theme}`);
      const behind = new Set(workers);
      await until(async () => {
        const answer = await getJson(port, '/theme');
        if (answer.theme === theme) behind.delete(answer.pid);
        return behind.size === 0;
      }, `both workers to see ${theme}`);
    }

    // Nothing says when the agent's watch has begun, so the file is written until it is seen.
    function bothWorkersSeeFile(file) {
      return until(() => {
        fs.writeFileSync(path.join(watched, file), 'changed');
        return workers.every(pid => egg.reported('changed').some(report => report.pid === pid && report.file === file));
      }, `both workers to hear of ${file}`);
    }

    it('has the agent lead, two workers follow, and one upstream connection', async () => {
      await egg.waitFor('listening', 1);
      const started = [...(await egg.waitFor('agent', 1)), ...(await egg.waitFor('application', 2))];
      workers = started.slice(1).map(report => report.pid);
      assert.deepEqual(
        started.map(report => [report.leads, report.theme, report.build]),
        [true, false, false].map(leads => [[leads, leads], 'light', build]),
      );
      assert.equal(upstream.streams.size, 1);
    });

    it("carries a worker's call to the agent and the push back to both", () => bothWorkersSeeTheme('dark'));

    it("delivers the events of egg's watcher to both workers", () => bothWorkersSeeFile('before.txt'));

    if (!failover) return;

    it('completes calls made while a killed agent is away, once each', async () => {
      process.kill(egg.reported('agent')[0].pid, 'SIGKILL');
      await egg.waitFor('lost', 2);
      const meanwhile = getJson(port, '/set?name=meanwhile&value=yes');
      assert.equal((await getJson(port, '/theme')).theme, 'dark');
      assert.equal(egg.reported('agent').length, 1, 'the calls were made before the next agent started');

      await meanwhile;
      const settled = await egg.waitFor('settled', 6);
      assert.deepEqual(
        settled.filter(report => report.error),
        [],
      );
      assert.deepEqual(upstream.written('meanwhile'), ['yes']);
      for (const pid of workers)
        assert.deepEqual(
          upstream.written(`worker-${pid}`).sort((a, b) => a - b),
          [1, 2, 3],
        );
    });

    it('restores pushes and the watcher in the same workers', async () => {
      await bothWorkersSeeTheme('blue');
      await bothWorkersSeeFile('after.txt');
      assert.equal(egg.reported('application').length, 2);
      assert.equal(upstream.streams.size, 1);
    });

    it('shuts down with no error logged in the agent or the workers', async () => {
      await egg.waitFor('agent', 2);
      assert.deepEqual(await egg.stop(), [0, null]);
      assert.equal(fs.readFileSync(path.join(logs, 'common-error.log'), 'utf8'), '');
    });
  });
}

/** Installs the application before this suite's tests. The plugin gets its own copy of the package, as it would from npm. */
function useProject(egg, clusterClient) {
  let project;
  before(async function () {
    this.timeout(180000);
    project = await install('egg-app', { egg, 'cluster-baton': await tarball(), 'sdk-base': '4.2.1' }, clusterClient);
    const copy = (from, to) => fs.cpSync(path.join(__dirname, from), path.join(project, to), { recursive: true });
    copy('../fixtures/egg', '.');
    copy('../../examples/egg-plugin', 'node_modules/egg-flags');
  });
  return () => project;
}

describe('egg 3 with the example plugin, on the packed build', () => {
  const project = useProject('3.34.0');
  describeApp(project, 'require', 'commonjs');
  describeApp(project, 'import', 'commonjs');
});

describe('egg 4 with the example plugin, on the packed build', () => {
  const project = useProject('4.0.10');
  describeApp(project, 'require', 'commonjs');
  describeApp(project, 'import', 'esm');
});

describe("the example plugin's APIClientBase in an egg that keeps the real cluster-client", () => {
  describeApp(useProject('3.34.0', '3.7.0'), 'require', 'commonjs', { failover: false });
});
