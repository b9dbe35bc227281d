const assert = require('node:assert/strict');
const { execFile } = require('node:child_process');
const fs = require('node:fs');
const { filled, mpmPlace, payloadsOf, useMesh, where } = require('./support');

function run(...args) {
  return new Promise(resolve => {
    const command = [require.resolve('../../dist/cli/main'), ...args];
    execFile(process.execPath, command, (error, out, err) => resolve({ code: error?.code ?? 0, out, err }));
  });
}

describe('baton, on a mesh', () => {
  const mesh = useMesh();
  const baton = (verb, ...args) => run(verb, mesh.url, ...args);
  const output = async (...args) => (await baton(...args)).out.trim();

  it('lists peers, and never itself', async () => {
    assert.equal((await baton('peers')).code, 3);
    assert.deepEqual(fs.readdirSync(mesh.folder), []);
    await mesh.join('a', { metadata: { load: 1, note: '\u009b' } });
    await mesh.join('b', { restricted: true });
    await mesh.join('c', { namespace: 'other' });
    const lines = (await output('peers')).split('\n').map(line => line.split(/ {2,}/));
    assert.deepEqual(lines, [
      ['APPLICATION', 'CLIENT', 'PID', 'ADDRESS', 'METADATA'],
      ['app', 'a', `${process.pid}`, '-', '{"load":1,"note":"\\u009b"}'],
      ['app', 'b (restricted)', `${process.pid}`, '-', '{}'],
    ]);
    const query = `\uFEFF${JSON.stringify(where('/load', '$lt', 5))}\r\n`;
    assert.equal(JSON.parse(await output('peers', query, '--json')).clientId, 'a');
    assert.equal(JSON.parse(await output('peers', 'app', '-n', 'other', '--json')).clientId, 'c');
  });

  it('sends, broadcasts and asks', async () => {
    const a = await mesh.join('a');
    a.on('message', message => message.reply({ got: message.payload }));
    assert.deepEqual(await baton('send', 'app', '{"n":1}'), { code: 0, out: '', err: '' });
    assert.equal(await output('send', '{}', '--broadcast', '-s', '2'), '1');
    assert.equal(await output('send', 'app', 'hello', '--request'), '{"got":"hello"}');
    assert.deepEqual(payloadsOf(await filled(a.messages, 3)), [{ n: 1 }, '2', 'hello']);
  });

  it('queues, counts, and looks after dead letters, with or without an application running', async () => {
    const a = await mesh.join('a');
    await a.queueSubscribe('jobs', { prefetch: 2 });
    const ids = [await a.queue({ queue: 'jobs', payload: 1 }), await a.queue({ queue: 'jobs', payload: 2 })];
    for (const job of a.jobs) await job.nack({ retry: false, reason: 'broken' });
    await a.close();
    assert.equal(await output('send', '{}', '3', '--queue', 'jobs'), '3');
    assert.match(
      await output('queues'),
      /^QUEUE +WAITING +UNMATCHED +ACTIVE +DELAYED +DEAD +CONSUMERS\njobs +1 +1 +0 +0 +2 +0$/,
    );
    assert.deepEqual(payloadsOf((await output('queues', 'jobs', '--dead')).split('\n').map(JSON.parse)), [1, 2]);
    assert.equal(await output('queues', 'jobs', '--retry', String(ids[1])), '1');
    assert.equal(await output('queues', 'jobs', '--purge'), '2');
    assert.equal(await output('queues', 'jobs', '--discard'), '1');
  });

  it('says what is wrong', async () => {
    await mesh.join('a');
    const cases = [
      [['peers', '{"ops":[{"op":"$like"}]}'], 2, /query\.ops\[0\]\.op must be/],
      [['peers', '{oops'], 2, /not valid JSON/],
      [['send', 'nobody', '1'], 3, /no peer .* matches/],
      [['send', 'app', '1', '--request', '--timeout', '20'], 1, /no reply in 20 ms/],
      [['send', 'app', '1', '--request', '--broadcast'], 2, /cannot be used together/],
      [['queues', 'jobs'], 3, /no queue "jobs"/],
      [['queues', '--retry'], 2, /needs a QUEUE/],
    ];
    for (const [n, { code, err }] of (await Promise.all(cases.map(([args]) => baton(...args)))).entries()) {
      assert.match(err, cases[n][2]);
      assert.equal(code, cases[n][1]);
    }
  });

  describe('with no storage', () => {
    const volatile = useMesh(mpmPlace);

    it('finds it by its port', async () => {
      await volatile.join('a');
      const { out } = await run('peers', volatile.url, '--json', '--port', String(volatile.options.cluster.port));
      assert.equal(JSON.parse(out).clientId, 'a');
    });
  });
});
