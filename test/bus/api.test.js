const assert = require('node:assert/strict');
const { spawnSync } = require('node:child_process');
const { PubSub } = require('cluster-baton/bus');
const { freePort } = require('../support/ports');
const { caughtUp, range, record, useBuses } = require('./helpers');

describe('bus API', () => {
  const { open } = useBuses();

  it('rejects, and never throws, when it is not open', async () => {
    const bus = new PubSub('spm:closed');
    await assert.rejects(bus.publish('a', 1), { code: 'CLOSED' });
    await assert.rejects(bus.subscribe('a'), { code: 'CLOSED' });
    await bus.close();
    await Promise.all([assert.rejects(bus.open(), { code: 'CLOSED' }), bus.close()]);
    await bus.open();
    await assert.rejects(bus.open(), { code: 'ALREADY_OPEN' });
    await Promise.all([bus.close(), bus.close()]);
  });

  it('keeps buses with different ids apart', async () => {
    for (const scheme of ['spm', 'mpm']) {
      const port = await freePort();
      const [one, two] = [await open(`${scheme}:one`, { port }), await open(`${scheme}:two`, { port })];
      const got = await record(two, '#');
      await one.publish('a', 1);
      await caughtUp(two);
      assert.deepEqual(got, []);
    }
  });

  it('refuses bad topics, patterns, listeners and options', async () => {
    const bus = await open('spm:x');
    const never = [
      '',
      7,
      undefined,
      'a\nb',
      'a\0',
      '\ud800',
      '\uffff',
      'x'.repeat(1025),
      '/'.repeat(128),
      'a+',
      'a/b#',
    ];
    for (const topic of [...never, 'a/+', '#', 'a/*'])
      await assert.rejects(bus.publish(topic, 1), { code: 'BAD_TOPIC' });
    for (const pattern of [...never, 'a/#/c']) await assert.rejects(bus.subscribe(pattern), { code: 'BAD_TOPIC' });
    await assert.rejects(bus.subscribe('a', {}), { code: 'BAD_ARGUMENT' });
    assert.throws(() => new PubSub('spm:x', { timeout: '5' }), { code: 'BAD_OPTION', message: /timeout/ });
  });

  it('refuses a value that JSON would lose, and says which part', async () => {
    const bus = await open('spm:x');
    const loop = {};
    loop.self = loop;
    const problems = [
      [undefined, /value is undefined/],
      [{ a: [1, undefined] }, /value\.a\[1\] is undefined/],
      [{ n: NaN }, /value\.n is NaN/],
      [-Infinity, /-Infinity/],
      [{ f() {} }, /value\.f is a function/],
      [[Symbol('s')], /a symbol/],
      [1n, /a bigint/],
      [{ at: new Date() }, /value\.at is of type Date/],
      [Buffer.from('x'), /Buffer/],
      ...[new Map(), new Set(), /x/, new Error('x'), new Uint8Array(1)].map(value => [value, /is of type/]),
      [{ toJSON() {} }, /undefined/],
      [loop, /circular/],
    ];
    for (const [value, message] of problems)
      await assert.rejects(bus.publish('a', value), { code: 'UNSENDABLE', message });
    await assert.rejects(bus.publish('a', 'é'.repeat(2 ** 23)), { code: 'MESSAGE_TOO_LARGE', message: /16777216/ });

    const got = await record(bus, 'a');
    await bus.publish('a', {
      left: undefined,
      url: new URL('x:y'),
      point: new (class {
        x = 1;
      })(),
    });
    assert.deepEqual(got, [['a', { url: 'x:y', point: { x: 1 } }]]);
  });

  it('reports a listener that throws or rejects, and serves the others', async () => {
    const bus = await open('spm:x');
    await bus.subscribe('a', () => assert.fail('thrown'));
    await bus.subscribe('a', async () => assert.fail('rejected'));
    const got = await record(bus, 'a');
    await bus.publish('a', 1);
    await caughtUp(bus);
    assert.deepEqual(
      bus.events.map(error => error.message),
      ['thrown', 'rejected'],
    );
    assert.equal(got.length, 1);
  });

  it('logs such an error if nobody listens', async () => {
    const logged = [];
    const bus = await open('spm:x', { logger: { info() {}, warn() {}, error: error => logged.push(error.message) } });
    bus.removeAllListeners('error');
    await bus.subscribe('a', () => assert.fail('thrown'));
    await bus.publish('a', 1);
    assert.deepEqual(logged, ['thrown']);
  });

  it('stops calling a listener that unsubscribes in the middle of a batch', async () => {
    const bus = await open('spm:x');
    const got = [];
    const { unsubscribe } = await bus.subscribe('a', n => (got.push(n), unsubscribe()));
    await Promise.all(range(3).map(n => bus.publish('a', n)));
    assert.deepEqual(got, [0]);
  });

  it('ends a loop at close, after its unread messages, and unsubscribes at a break', async () => {
    const bus = await open('spm:x');
    let calls = 0;
    const both = await bus.subscribe('a', () => calls++);
    const unread = await bus.subscribe('a');
    const broken = (async () => {
      for await (const { value } of both) return value;
    })();
    await bus.publish('a', 1);
    assert.equal(await broken, 1);
    await bus.publish('a', 2);
    await bus.close();
    const got = [];
    for await (const { value } of unread) got.push(value);
    assert.deepEqual([calls, got], [1, [1, 2]]);
  });

  it('drops the oldest messages of a loop that falls 16 MiB behind, and says so', async () => {
    const bus = await open('spm:x');
    const [slow, quick] = [await bus.subscribe('big'), await record(bus, '+')];
    for (const n of range(20)) await bus.publish('big', [n, 'x'.repeat(2 ** 20)]);
    await slow.unsubscribe();
    const got = [];
    for await (const { value } of slow) got.push(value[0]);
    assert.deepEqual(got, range(20).slice(9));
    assert.deepEqual(bus.events, [{ reason: 'slow', pattern: 'big' }]);
    assert.equal(quick.length, 20);
  });

  it('refuses to queue more than 64 MiB, and recovers', async () => {
    const bus = await open('spm:x');
    const outcomes = await Promise.allSettled(range(9).map(() => bus.publish('a', 'x'.repeat(8e6))));
    assert.deepEqual(
      outcomes.map(({ reason }) => reason?.code),
      [...range(8).fill(undefined), 'BACKLOG_FULL'],
    );
    await bus.publish('a', 'x'.repeat(8e6));
  });

  it('loads no driver until its URL is opened, and names the one that is missing', () => {
    const program = `
      const Module = require('node:module');
      const resolve = Module._resolveFilename;
      Module._resolveFilename = (name, ...rest) => resolve.call(Module, /^(pg|mqtt|@redis|@nats)/.test(name) ? 'absent' : name, ...rest);
      import('cluster-baton/bus').then(({ PubSub }) => new PubSub('postgres://127.0.0.1:1/db', { singleMode: true }).open())
        .catch(error => console.log(error.code, error.message));`;
    const { stdout } = spawnSync(process.execPath, ['-e', program], {
      cwd: __dirname,
      encoding: 'utf8',
      timeout: 20000,
    });
    assert.match(stdout, /^MISSING_DEPENDENCY .*npm install pg/);
  });

  it('types values by topic', () => {
    const compiler = require.resolve('typescript/package.json').replace('package.json', 'bin/tsc');
    const flags = '--ignoreConfig --noEmit --strict --skipLibCheck --module node20 --types node'.split(' ');
    const args = [compiler, ...flags, require.resolve('../fixtures/bus/typed.ts')];
    const { status, stdout } = spawnSync(process.execPath, args, { encoding: 'utf8' });
    assert.equal(status, 0, stdout);
  });
});
