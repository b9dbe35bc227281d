const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');
const { pathToFileURL } = require('node:url');
const zlib = require('node:zlib');
const lmdb = require('lmdb');
const { openStore } = require('cluster-baton/state');
const { need } = require('../support/servers');
const { until } = require('../support/until');
const { usePlace } = require('./support');

const FIXTURE = path.join(__dirname, '../fixtures/state/format-1');

async function dump(store) {
  const items = [];
  for await (const item of store.dump()) items.push(item);
  return items;
}

describe('the files of a store', () => {
  const place = usePlace();

  async function withDatabase(use) {
    const db = lmdb.open({ path: place.file, encoding: 'binary', useVersions: true, overlappingSync: false });
    try {
      return await use(db);
    } finally {
      await db.close();
    }
  }

  it('opens a store of format 1, and can add to it', async () => {
    fs.writeFileSync(place.file, zlib.brotliDecompressSync(fs.readFileSync(`${FIXTURE}.mdb.br`)));
    const store = await place.open({ grace: 1 });
    const origin = { writer: 'page', seq: 1 };
    await assert.rejects(store.tree.batch([['set', 'repeat', 1]], { origin }), { code: 'CHECK_FAILED' });
    await store.documents('boards').update('a', { count: ['+', 100] }, { origin });
    const view = await store.tree.listen('workers');
    await until(() => view.get('workers').length === 0);
    assert.deepEqual(await dump(store), require(`${FIXTURE}.json`));
    assert.equal((await store.documents('boards').update('a', { count: ['+', 1] })).count, 4);
  });

  it('meets the others whichever way the folder is written', async () => {
    fs.symlinkSync(place.folder, path.join(place.folder, 'link'));
    const { tree } = await place.open();
    await tree.set('k', 1);
    const urls = [`FILE:${path.relative('.', place.folder)}/`, `${place.url}/link`, pathToFileURL(place.folder).href];
    for (const url of urls) {
      const store = await openStore(url);
      const found = [store.isLeader, await store.tree.get('k')];
      await store.close();
      assert.deepEqual(found, [false, 1]);
    }
  });

  it('refuses bad URLs and options', async () => {
    fs.writeFileSync(path.join(place.folder, 'plain'), '');
    for (const url of ['./state', 'file:', 'http://localhost', `${place.url}/plain`, undefined]) {
      await assert.rejects(openStore(url), { code: 'BAD_URL' });
    }
    for (const options of [{ name: 'a/b' }, { timeout: 0 }, { grace: 'long' }, { documents: { boards: {} } }]) {
      await assert.rejects(place.open(options), { code: 'BAD_ARGUMENT' });
    }
  });

  it('keeps the log and the file small however much is written', async () => {
    const store = await place.open();
    for (let n = 0; n < 400; n++) await store.tree.set('k', `${n}`.padEnd(100_000));
    await store.close();
    assert.ok((await withDatabase(db => db.getKeysCount())) < 60);
    assert.ok(fs.statSync(place.file).size < 16 * 2 ** 20);
    assert.equal((await (await place.open()).tree.get('k')).trim(), '399');
  });

  it('stores an append to a long list, in the tree or a document, as a short entry', async () => {
    const store = await place.open();
    const items = [...Array(100_000).keys()];
    await Promise.all([store.tree.set('list', items), store.documents('boards').create('a', { items })]);
    await store.tree.splice('list', -1, 0, 'new');
    await store.documents('boards').update('a', { items: ['push', 'new'] });
    await store.close();
    const sizes = await withDatabase(db =>
      [...db.getRange()].filter(({ value }) => value.includes('"new"')).map(({ value }) => value.length),
    );
    assert.deepEqual(
      sizes.map(size => size < 400),
      [true, true],
    );
  });

  it('refuses a newer format and leaves it as it is', async () => {
    await (await place.open()).close();
    const stamp = Buffer.from('....2');
    stamp.writeUInt32BE(zlib.crc32('2', zlib.crc32('format')));
    await withDatabase(db => db.put('format', stamp, 0));
    const before = fs.readFileSync(place.file);
    await assert.rejects(place.open(), { code: 'STORE_FORMAT', message: /format 2.*upgrade/ });
    assert.ok(fs.readFileSync(place.file).equals(before));
  });

  it('reports damage anywhere in the file, or is unaffected by it, and never changes a damaged file', async () => {
    const store = await place.open();
    for (let n = 0; n < 40; n++) await store.tree.set(`k/${n}`, 'x'.repeat(n % 8 ? 200 : 5000));
    const expected = await dump(store);
    await store.close();
    const whole = fs.readFileSync(place.file);
    const versions = [0, 100, 8192, whole.length / 2].map(length => whole.subarray(0, length));
    for (let page = 0; page < whole.length; page += 4096) {
      versions.push(Buffer.from(whole).fill(0, page, page + 4096), Buffer.from(whole).fill(0xa5, page + 24, page + 40));
      versions.push(Buffer.from(whole).fill(0xa5, page + 3900, page + 3910));
    }
    let refused = 0;
    for (const bytes of versions) {
      fs.writeFileSync(place.file, bytes);
      const opened = await place.open().catch(error => assert.equal(error.code, 'STORE_DAMAGED', error.stack));
      if (opened) assert.deepEqual(await dump(opened).finally(() => opened.close()), expected);
      else assert.ok(++refused && fs.readFileSync(place.file).equals(bytes));
    }
    assert.ok(refused > 20);
  });

  it('refuses writes on a full disk, stays readable, and takes them again once there is room', async function () {
    const prlimit = need(this, 'prlimit');
    const leader = await place.fork();
    const limitFiles = size => execFileSync(prlimit, [`--pid=${leader.pid}`, `--fsize=${size}:`]);
    const { tree } = await place.open();
    const view = await tree.listen('');
    await tree.set('kept', 1);
    limitFiles(0);
    await assert.rejects(tree.set('lost', 1), { code: 'STORE_FULL', message: /disk full/ });
    const late = await place.open();
    assert.deepEqual([await late.tree.entries(), view.entries()], Array(2).fill([['kept', 1]]));
    limitFiles('unlimited');
    await late.tree.set('this/own', 1);
    await tree.set('later', 2);
    await leader.kill();
    assert.deepEqual(await tree.entries(), [
      ['kept', 1],
      ['later', 2],
    ]);
  });

  it('refuses to make a store on a full disk', async function () {
    const prlimit = need(this, 'prlimit');
    const peer = await place.fork();
    execFileSync(prlimit, [`--pid=${peer.pid}`, '--fsize=0:']);
    await assert.rejects(
      peer.run((scope, url) => scope.open(url), `${place.url}/new`),
      { code: 'STORE_FULL' },
    );
    assert.deepEqual(fs.readdirSync(path.join(place.folder, 'new')), []);
  });

  it('turns away a second leader, which cannot see the first, and the first carries on', async () => {
    const first = await place.fork();
    await assert.rejects(place.open({ cluster: { port: 0 } }), { code: 'STORE_CONFLICT' });
    await first.run(({ store }) => store.tree.set('k', 1));
  });
});
