const assert = require('node:assert/strict');
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const net = require('node:net');
const path = require('node:path');
const manifest = require('../../package.json');
const { noted, useGroup } = require('../features/group.js');
const { freePort } = require('../support/ports.js');
const { until } = require('../support/until.js');

const main = path.join(__dirname, '../..', manifest.bin.baton);

/** Starts the command. The result's `stdout` and `stderr` grow as it prints, and `done` adds its exit `code`. */
function start(args, env) {
  const child = spawn(process.execPath, [main, ...args.map(String)], { env: { ...process.env, ...env } });
  const run = { child, stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr']) child[name].setEncoding('utf8').on('data', text => (run[name] += text));
  run.done = once(child, 'close').then(([code]) => Object.assign(run, { code }));
  return run;
}

const baton = (...args) => start(args).done;
const status = (...args) => baton('status', '--interval', 10, ...args);
const rowsOf = text =>
  text
    .trimEnd()
    .split('\n')
    .map(line => line.trim().split(/ +/));

describe('baton', () => {
  const group = useGroup();

  it('has a version, and help for itself and for every verb', async () => {
    assert.equal((await baton('--version')).stdout, `${manifest.version}\n`);
    const { code, stdout } = await baton('--help');
    const verbs = Array.from(stdout.matchAll(/^ {2}([a-z]+) /gm), match => match[1]);
    assert.ok(code === 0 && verbs.includes('status') && verbs.includes('resign'));
    for (const verb of verbs) assert.match((await baton(verb, '-h')).stdout, new RegExp(`^Usage: baton ${verb}`));
    assert.match((await baton('help', 'STATUS')).stdout, /--watch/);
  });

  it('exits with 2 and says why when misused', async () => {
    const misuses = [
      [[], /^Usage/],
      [['constructor'], /unknown command "constructor"/],
      [['status', '--wach'], /--wach.*\nTry "baton status --help"/],
      [['status', '--port', '80x'], /--port must be a whole number from 1 to 65535/],
      [['status', 'a', 'b'], /too many/],
      [['resign'], /too few/],
      [['resign', '-1', '--pid', '-5'], /--pid must be .*, not "-5"/],
    ];
    for (const [args, message] of misuses) {
      const { code, stdout, stderr } = await baton(...args);
      assert.deepEqual([code, stdout], [2, '']);
      assert.match(stderr, message);
    }
  });

  describe('status', () => {
    it('exits with 3 when nothing runs', async () => {
      assert.equal((await status()).code, 3);
      const { code, stdout, stderr } = await status('--json', '--port', group.port);
      assert.deepEqual([code, JSON.parse(stdout)], [3, { channels: [], unreachable: [] }]);
      assert.match(stderr, new RegExp(`no channel is running on port ${group.port}`));
    });

    it('lists every channel of every group, and filters by name and port', async () => {
      const client = await group.client({ name: 'a' });
      const follower = await group.child({ name: 'a' });
      const grantee = await group.child({ name: 'b' });
      const otherPort = await freePort();
      await group.client({ name: 'c', port: otherPort });
      await follower.run(({ client }) => void (client.subscribe('config', () => {}), client.hold('x').catch(() => {})));
      await noted(client, 'start x');

      const { code, stdout } = await status('--followers', '--port', group.port);
      assert.equal(code, 0);
      assert.deepEqual(rowsOf(stdout), [
        ['PORT', 'PID', 'STATE', 'FOLLOWERS', 'SUBS', 'ACTIVE', 'CALLS/S', 'QUEUED', 'STALLS', 'CHANNEL'],
        [group.port, process.pid, 'ready', 1, 1, 1, 0, 0, 0, 'a'].map(String),
        [follower.pid, 1, 1, 0, 0, 'follower'].map(String),
        [group.port, grantee.pid, 'ready', 0, 0, 0, 0, 0, 0, 'b'].map(String),
      ]);
      const names = async (...args) =>
        JSON.parse((await status('--json', ...args)).stdout).channels.map(c => c.channel);
      assert.deepEqual((await names()).sort(), ['a', 'b', 'c']);
      assert.deepEqual(await names('b'), ['b']);
    });

    it('measures the rate, and shows a stalled follower with its queue', async () => {
      const client = await group.client({ heartbeatInterval: 30 });
      const follower = await group.child();
      await follower.run(({ cluster, client }) => cluster.mirror(client, 'config').then(() => {}));
      follower.pause();
      await Promise.all([once(client, 'cluster:stall'), client.push('config', 'x'.repeat(1 << 20), 30)]);
      const load = setInterval(() => client.echo(), 2);
      const [json, table] = await Promise.all([baton('status', '--json'), status()]).finally(() => clearInterval(load));
      const [{ callsPerSecond, queuedBytes, stalls }] = JSON.parse(json.stdout).channels;
      assert.ok(callsPerSecond > 0 && callsPerSecond < 2000, `${callsPerSecond} calls a second`);
      assert.ok(queuedBytes > 1 << 20 && stalls >= 1);
      assert.match(table.stdout, new RegExp(`${follower.pid} stalled .* \\d+\\.\\dM +\\d+ +follower\n`));
    });

    it('reports a paused leader, and still shows the others', async () => {
      const paused = await group.child({ name: 'a' });
      await group.client({ name: 'b' });
      paused.pause();
      const { code, stdout, stderr } = await status();
      assert.deepEqual([code, rowsOf(stdout)[1].at(-1)], [1, 'b']);
      assert.match(stderr, new RegExp(`pid ${paused.pid} on port ${group.port} .*paused or busy`));
    });

    it("never dials a dead leader's port, and names a stranger on a port that it is given", async () => {
      await (await group.child()).kill();
      let connections = 0;
      const greet = socket =>
        socket
          .on('error', () => {})
          .resume()
          .end(`HTTP/1.1 400 Bad Request ${++connections}\r\n\r\n`);
      const otherPort = await freePort();
      const servers = [group.port, otherPort].map(port => net.createServer(greet).listen(port, '127.0.0.1'));
      try {
        const codes = [await status(), await status('-p', group.port), await baton('resign', 'Upstream')].map(
          run => run.code,
        );
        assert.deepEqual([codes, connections], [[3, 3, 3], 0]);
        assert.match((await status('-p', otherPort)).stderr, /is not a cluster-baton process/);
      } finally {
        for (const server of servers) server.close();
      }
    });

    it('needs the secret, and shows neither it nor the arguments', async () => {
      await group.child({ secret: 'open sesame' }, { password: 'hunter2' });
      const refused = await status();
      assert.deepEqual([refused.code, refused.stdout], [1, '']);
      assert.match(refused.stderr, /set CLUSTER_BATON_SECRET/);
      const { code, stdout } = await start(['status', '--json'], { CLUSTER_BATON_SECRET: 'open sesame' }).done;
      assert.equal(code, 0);
      assert.doesNotMatch(stdout, /sesame|hunter2|password|[0-9a-f]{16}/);
    });

    it('prints names as plain text', async () => {
      const name = 'a\x1b[2J\n\x9b\u202e';
      await group.client({ name });
      const [table, json] = await Promise.all([status(), status('--json')]);
      assert.equal(rowsOf(table.stdout)[1].at(-1), 'a\\u001b[2J\\u000a\\u009b\\u202e');
      assert.match(json.stdout, /^[ -~]+\n$/);
      assert.equal(JSON.parse(json.stdout).channels[0].channel, name);
    });

    it('says so when the folder of records cannot be trusted', async () => {
      const folder = path.join(process.env.TMPDIR, `cluster-baton-${process.getuid()}`);
      fs.mkdirSync(folder);
      fs.chmodSync(folder, 0o755);
      const { code, stderr } = await status();
      assert.deepEqual([code, stderr], [1, `baton: ${folder} is open to other users\n`]);
    });

    it('watches through a failover until interrupted', async () => {
      const first = await group.child();
      await group.client();
      const watch = start(['status', '--watch', '--json', '--interval', 20]);
      try {
        await until(() => watch.stdout.includes(`"leaderPid":${first.pid},`));
        await first.kill();
        await until(() => watch.stdout.includes(`"leaderPid":${process.pid},`));
      } finally {
        watch.child.kill('SIGINT');
      }
      assert.equal((await watch.done).code, 0);
      for (const line of watch.stdout.trimEnd().split('\n')) assert.ok(JSON.parse(line).channels);
    });

    it('restores a terminal after watching on its second screen', async () => {
      await group.client();
      const terminal = path.join(__dirname, '../fixtures/features/small_terminal.js');
      const watch = start(['status', '-w', '--interval', 10], {
        NODE_OPTIONS: `--require "${terminal}"`,
        TERM: 'xterm',
      });
      await until(() => watch.stdout.includes('ready')).finally(() => watch.child.kill('SIGTERM'));
      const { code, stdout } = await watch.done;
      assert.ok(code === 0 && stdout.startsWith('\x1b[?1049h') && stdout.endsWith('\x1b[?25h\x1b[?1049l'));
      assert.match(stdout, /K PORT .{43}>\n/);
    });

    it('stops watching quietly when its reader leaves', async () => {
      const watch = start(['status', '-w', '--interval', 10]);
      await until(() => watch.stdout.includes('no channel'));
      watch.child.stdout.destroy();
      const { code, stderr } = await watch.done;
      assert.deepEqual([code, stderr, watch.stdout.includes('\x1b')], [0, '', false]);
    });
  });

  describe('resign', () => {
    it('moves a channel, on the group port or a granted one, and names the new leader', async () => {
      for (const name of ['a', 'b']) {
        const [leader, follower] = [await group.child({ name }), await group.child({ name })];
        const { code, stdout } = await baton('resign', name);
        assert.deepEqual([code, stdout], [0, `${name}: pid ${leader.pid} handed over to pid ${follower.pid}\n`]);
        assert.equal(await follower.run(({ client }) => client.isClusterClientLeader), true);
      }
    });

    it('exits with 3 for an unknown channel, and with 1 when nobody can take over', async () => {
      await group.client();
      assert.equal((await baton('resign', 'other')).code, 3);
      const alone = await baton('resign', 'Upstream');
      assert.equal(alone.code, 1);
      assert.match(alone.stderr, /no follower that may lead/);

      (await group.child()).pause();
      const early = await baton('resign', 'Upstream', '--timeout', 50);
      assert.equal(early.code, 1);
      assert.match(early.stderr, /no ready leader yet/);
    });

    it('makes the user choose between namesakes', async () => {
      const [first, second] = [await group.child({}, 'one'), await group.child({}, 'two')];
      const heir = await group.child({}, 'two');
      const { code, stderr } = await baton('resign', 'Upstream');
      assert.equal(code, 2);
      for (const { pid } of [first, second]) assert.ok(stderr.includes(`--port ${group.port} --pid ${pid}`));
      assert.match((await baton('resign', 'Upstream', '--pid', second.pid)).stdout, new RegExp(`to pid ${heir.pid}\n`));
    });

    it('does not hang on a paused leader, which stays the leader', async () => {
      const leader = await group.child();
      const follower = await group.client();
      leader.pause();
      const { code, stderr } = await baton('resign', 'Upstream');
      leader.resume();
      assert.equal(code, 1);
      assert.match(stderr, /paused or busy/);
      await follower.open('a');
      assert.equal(await follower.hold('a'), leader.pid);
    });
  });
});
