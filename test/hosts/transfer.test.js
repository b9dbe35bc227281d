const assert = require('node:assert/strict');
const { execFile } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const path = require('node:path');
const { joinMesh } = require('cluster-baton/mesh');
const { filePlace } = require('../state/support');
const { until } = require('../support/until');
const { ask, useRedis, useWorld } = require('./support');

const MAIN = path.join(__dirname, '../../dist/cli/main.js');

function baton(args, input = '') {
  return new Promise(resolve => {
    const done = (error, stdout, stderr) => resolve({ code: error?.signal ?? error?.code ?? 0, stdout, stderr });
    execFile(process.execPath, [MAIN, ...args], { maxBuffer: 2 ** 28, timeout: 8000, killSignal: 'SIGKILL' }, done)
      .stdin.on('error', () => {})
      .end(input);
  });
}

describe('baton export and import', () => {
  const redis = useRedis();
  const world = useWorld();
  let folder;
  beforeEach(() => ({ folder } = world.keep(filePlace())));
  const inFolder = name => path.join(folder, name);
  const open = url => world.open(url, url.startsWith('file:') ? { cluster: {} } : {});
  const lasting = async store => (await store.tree.entries()).filter(([key]) => !/^(peer|live)\b/.test(key));

  it('move a store from a file to Redis and back, without its peers, and still skip a repeated change', async () => {
    const source = await open(`file:${inFolder('a')}`);
    const repeat = store => store.tree.batch([['splice', 'list', -1, 0, 'x']], { origin: { writer: 'w', seq: 1 } });
    await Promise.all([repeat(source), source.tree.set('this/secret', 'hush'), source.tree.link('live')]);
    await source.tree.set('odd', JSON.parse('{"__proto__":"é\\n\\ud800😀","2":1e21}'));
    for (let n = 0; n < 12; n++) await source.tree.set(`big/${n}`, `${n}`.padEnd(2 ** 19));
    await source.documents('boards').create('a', { count: 3 });

    const file = inFolder('backup.jsonl');
    const exported = await baton(['export', `file:${inFolder('a')}`, file]);
    assert.match(exported.stderr, /^Reading state\n[^]*Writing: .* of 6\.0 MiB\n[^]*Exported state: 6\.0 MiB\n$/);
    assert.equal(fs.statSync(file).mode & 0o777, 0o600);
    assert.ok(!fs.readFileSync(file, 'utf8').includes('hush'));
    const { url } = redis.newPlace();
    assert.match((await baton(['import', url, file])).stderr, /Storing state\n[^]*Imported state: 6\.0 MiB\n$/);
    const middle = await open(url);
    await Promise.all([source, middle].map(({ tree }) => tree.set('later', 1)));
    const { stdout } = await baton(['export', url]);
    assert.deepEqual(await baton(['import', '-q', `file:${inFolder('b')}`], stdout), {
      code: 0,
      stdout: '',
      stderr: '',
    });

    for (const copy of [middle, await open(`file:${inFolder('b')}`)]) {
      await repeat(copy);
      assert.deepEqual(await lasting(copy), await lasting(source));
      assert.deepEqual(await copy.documents('boards').get('a'), { count: 3 });
      assert.deepEqual(
        (await copy.peers()).map(({ name }) => name),
        [copy.name],
      );
    }
  });

  it('move the jobs of a mesh, those that were being worked on too', async () => {
    const join = async (url, options) => world.keep(await joinMesh(url, { application: 'app', ...options }));
    const { url, options } = redis.newPlace();
    const source = await join(url, options);
    for (const payload of [1, 2, 3]) await source.queue({ queue: 'jobs', payload });
    await Promise.all([once(source, 'queueMessage'), source.queueSubscribe('jobs', { prefetch: 1 })]);
    const { stdout } = await baton(['export', url]);
    assert.match((await baton(['import', `file:${folder}`], stdout)).stderr, /Imported mesh/);
    const [copy, payloads] = [await join(`file:${folder}`), []];
    await copy.on('queueMessage', job => payloads.push(job.payload)).queueSubscribe('jobs', { prefetch: 8 });
    await until(() => payloads.length === 3);
    assert.deepEqual(payloads, [1, 2, 3]);
  });

  for (const kind of ['file', 'Redis']) {
    it(`take one moment of a ${kind} store that is being written and compacted`, async () => {
      const url = kind === 'file' ? `file:${inFolder('a')}` : redis.newPlace().url;
      const { tree } = await open(url);
      const write = n => tree.batch(['a', 'b', 'c'].map(key => ['set', key, `${n}`.padEnd(2 ** 18)]));
      await write(0);
      let result;
      void baton(['export', '-q', url]).then(value => (result = value));
      for (let n = 1; !result; n++) await write(n);
      assert.deepEqual([result.code, result.stderr], [0, '']);
      const values = [...result.stdout.matchAll(/\["[abc]","(\d+) /g)].map(([, n]) => n);
      assert.deepEqual(values, Array(3).fill(values[0]));
    });
  }

  it('fail and exit when the connection drops in the middle of the log', async () => {
    const { url } = redis.newPlace();
    await (await open(url)).tree.set('key', 1);
    const proxy = await world.proxy(redis);
    proxy.resetAt = /XREAD[^]*\n1-0\r/;
    const { code, stdout, stderr } = await baton(['export', '-q', url.replace(redis.url, proxy.url)]);
    assert.deepEqual([code, stdout], [1, '']);
    assert.match(stderr, /cannot reach Redis/);
  });

  it('leave nothing that passes for an empty store when an import fails', async () => {
    const { url } = redis.newPlace();
    await (await open(url)).tree.set('key', 1);
    const full = await world.redis(['--maxmemory', '1']);
    assert.match((await baton(['import', full.url], (await baton(['export', url])).stdout)).stderr, /maxmemory/);
    await ask(full, 'CONFIG', 'SET', 'maxmemory', '0');
    await assert.rejects(open(`${full.url}?create=false`), { code: 'NO_STORE' });
    assert.equal((await baton(['export', full.url])).code, 3);
  });

  it('say that an import stopped between the state and the queues, and finish it when run again', async () => {
    const { url, options } = redis.newPlace();
    await (await open(url)).tree.set('key', 1);
    await world.keep(await joinMesh(url, { application: 'app', ...options })).queue({ queue: 'jobs', payload: 7 });
    const { stdout } = await baton(['export', url]);
    const proxy = await world.proxy(await world.redis());
    proxy.resetAt = /baton\/mesh[^]*\nimport\r/;
    const first = await baton(['import', '-q', proxy.url], stdout);
    assert.match(first.stderr, /imported state, but not mesh.*run the same command again/);
    assert.equal(first.code, 1);

    proxy.resetAt = undefined;
    await ask({ port: proxy.target }, 'DEL', 'baton:{baton/mesh}:upload');
    assert.match((await baton(['import', proxy.url], stdout)).stderr, /Imported state and mesh/);
    assert.equal(await (await open(proxy.url)).tree.get('key'), 1);
    const copy = world.keep(await joinMesh(proxy.url, { application: 'app', ...options }));
    const [[job]] = await Promise.all([once(copy, 'queueMessage'), copy.queueSubscribe('jobs')]);
    assert.equal(job.payload, 7);
    assert.match((await baton(['import', proxy.url], stdout)).stderr, /already has a state store/);
  });

  it('refuse a URL in the place of a file without showing its password', async () => {
    for (const verb of ['import', 'export']) {
      const { code, stderr } = await baton([verb, `file:${folder}`, redis.url.replace('//', '//:hush@')]);
      assert.doesNotMatch(stderr, /hush/);
      assert.match(stderr, /baton export FROM \| baton import TO/);
      assert.equal(code, 2);
    }
  });

  it('refuse a damaged export and a store or file that exists, and make no store by mistake', async () => {
    const { url } = redis.newPlace();
    const { tree } = await open(url);
    await tree.set('key', 'value');
    const { stdout: good } = await baton(['export', url]);
    await tree.set('key', 'newer');
    fs.writeFileSync(inFolder('old'), 'kept');
    const target = ['import', `file:${inFolder('target')}`];
    const cases = [
      [target, good.replace('value', 'other'), 1, /does not match its digest/],
      [target, good.replace(/.*\n$/, ''), 1, /is cut short/],
      [target, good + good, 1, /goes on after the end/],
      [target, good.replace('"format":1', '"format":2'), 1, /format 2.*upgrade/],
      [target, '{"key":"a","value":1}\n', 1, /does not start as/],
      [['import', url], good, 1, /already has a state store/],
      [['export', url, inFolder('old')], '', 1, /exists; --force/],
      [['export', `file:${inFolder('typo')}`], '', 3, /no store/],
    ];
    for (const [args, input, code, message] of cases) {
      const result = await baton(args, input);
      assert.match(result.stderr, message);
      assert.equal(result.code, code);
    }
    assert.deepEqual([fs.readdirSync(folder), fs.readFileSync(inFolder('old'), 'utf8')], [['old'], 'kept']);
    assert.equal(await tree.get('key'), 'newer');

    assert.equal((await baton(target, `\ufeff${good.replaceAll('\n', '\r\n\r\n')}`)).code, 0);
    assert.equal(await (await open(target[1])).tree.get('key'), 'value');
  });
});
