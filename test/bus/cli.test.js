const assert = require('node:assert/strict');
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const { freePort } = require('../support/ports');
const { until } = require('../support/until');
const { caughtUp, record, useBuses } = require('./helpers');

describe('baton pub and sub', () => {
  const { broker, defer, open } = useBuses();

  /** `done` resolves to the exit code. Standard input stays open unless there is `input`. */
  function baton(args, { input, env } = {}) {
    const child = spawn(process.execPath, [require.resolve('../../dist/cli/main'), ...args], {
      env: { ...process.env, ...env },
    });
    const run = { child, out: '', err: '', done: once(child, 'close').then(([code]) => code) };
    child.stdout.setEncoding('utf8').on('data', text => (run.out += text));
    child.stderr.setEncoding('utf8').on('data', text => (run.err += text));
    if (input !== undefined) child.stdin.end(input);
    defer(() => child.kill('SIGKILL'));
    return run;
  }
  const listening = run => until(() => run.err.includes('listening')).then(() => run);

  it('meet each other by scope, and keep a terminal safe', async () => {
    const bus = ['mpm:shop', '--scope', `bus-cli-${process.pid}`];
    const sub = await listening(baton(['sub', ...bus, 'a/+', '--count', '3']));
    for (const args of [
      ['a/1', '{"id": 1}'],
      ['a/2', '12', '--string'],
      ['a/3', 'hi\x1b[2J\x9b'],
    ]) {
      assert.equal(await baton(['pub', ...bus, ...args]).done, 0);
    }
    assert.equal(await sub.done, 0);
    assert.equal(sub.out, 'a/1\t{"id":1}\na/2\t"12"\na/3\t"hi\\u001b[2J\\u009b"\n');
  });

  it('publish the lines of standard input, however they were saved, until interrupted', async () => {
    const port = await freePort();
    const bus = await open('mpm:shop', { port });
    const got = await record(bus, 'a');
    const args = ['pub', 'mpm:shop', 'a', '--port', `${port}`];
    assert.equal(await baton(args, { input: '\ufeff{"n":1}\r\n\r\n  \ntwo\r3' }).done, 0);
    await caughtUp(bus);
    assert.deepEqual(
      got.map(([, value]) => value),
      [{ n: 1 }, 'two', 3],
    );

    const typing = baton(args);
    typing.child.stdin.write('4\n');
    await until(() => got.length === 4);
    typing.child.kill('SIGINT');
    assert.deepEqual([await typing.done, typing.err], [0, '']);
  });

  it('stop at a whole number that would be rounded', async () => {
    const port = await freePort();
    const bus = await open('mpm:shop', { port });
    const got = await record(bus, 'a');
    const kept = [{ id: '"12345678901234567890', n: 2 ** 53, x: 0.1 + 0.2 }, 'id 12345678901234567890'];
    const input = `${JSON.stringify(kept[0])}\nid 12345678901234567890\n{"id":12345678901234567890}\n4\n`;
    const run = baton(['pub', 'mpm:shop', 'a', '--port', `${port}`], { input });
    assert.equal(await run.done, 2);
    assert.match(run.err, /12345678901234567890 would be rounded/);
    await caughtUp(bus);
    assert.deepEqual(
      got.map(([, value]) => value),
      kept,
    );
  });

  it('reach a broker by a URL from the environment, and status shows no password', async function () {
    const server = await broker(this, 'redis', { user: 'alice', password: 'hunter2' });
    const port = `${await freePort()}`;
    const sub = await listening(
      baton(['sub', '$BUS', '#', '--json', '--port', port], { env: { BUS: server.busUrl() } }),
    );
    await (await open(server.busUrl())).publish('a/b', [1]);
    assert.deepEqual(JSON.parse(await until(() => sub.out)), { topic: 'a/b', value: [1] });
    for (const flags of [[], ['--json']]) {
      const status = baton(['status', '--port', port, ...flags]);
      assert.equal(await status.done, 0, status.err);
      assert.ok(status.out.includes(`bus:redis://127.0.0.1:${server.port}/shop`), status.out);
      assert.doesNotMatch(status.out, /hunter2|alice/);
    }
    sub.child.kill('SIGINT');
    assert.equal(await sub.done, 0);
  });

  it('exit with 2 for bad usage and 1 for a broker that is away', async () => {
    const cases = [
      [['pub', 'amqp://h', 'a', '1'], 2, /must start with/],
      [['pub', 'spm:x', 'a/#', '1'], 2, /wildcard/],
      [['sub', '$NO_SUCH_BUS', 'a'], 2, /NO_SUCH_BUS is not set/],
      [
        ['sub', `nats://u:hunter2@127.0.0.1:${await freePort()}`, 'a', '--port', `${await freePort()}`],
        1,
        /connection refused/,
      ],
    ];
    for (const [args, code, message] of cases) {
      const run = baton(args);
      assert.equal(await run.done, code);
      assert.match(run.err, message);
      assert.doesNotMatch(run.err, /hunter2/);
    }
  });
});
