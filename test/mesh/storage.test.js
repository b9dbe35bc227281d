const assert = require('node:assert/strict');
const fs = require('node:fs');
const path = require('node:path');
const zlib = require('node:zlib');
const lmdb = require('lmdb');
const { until } = require('../support/until');
const { filled, useMesh } = require('./support');

describe('stored queues', () => {
  const mesh = useMesh();
  let file;

  beforeEach(() => {
    file = path.join(mesh.folder, 'mesh.mdb');
    const fixture = fs.readFileSync(path.join(__dirname, '../fixtures/mesh/format-1.mdb.br'));
    fs.writeFileSync(file, zlib.brotliDecompressSync(fixture));
  });

  async function withDatabase(use) {
    const db = lmdb.open({ path: file, encoding: 'binary', useVersions: true, overlappingSync: false });
    return Promise.resolve(use(db)).finally(() => db.close());
  }

  it('of format 1 are read, from the snapshot and from the log', async () => {
    assert.match(await withDatabase(db => db.getBinary('snapshot').toString()), /"position":[1-9]/);
    const peer = await mesh.join('reader', { grace: 1, metadata: { gpu: true } });
    await until(async () => (await peer.findClients()).length === 1);
    for (const queue of ['snapshot', 'log']) {
      const stats = { queue, waiting: 10, unmatched: 10, active: 0, delayed: 1, dead: 1, consumers: 0 };
      assert.deepEqual(
        (await peer.queueStats()).find(each => each.queue === queue),
        stats,
      );
      const [{ payload, from, nonce, reason }] = await peer.deadLetters(queue);
      assert.deepEqual([payload, from.clientId, nonce, reason], [{ dead: 'é😀' }, 'maker', 'n', 'no']);
      await peer.queueSubscribe(queue, { prefetch: 99 });
      // A job that the killed peer held has one more failure, so the attempts also show who owned each key.
      assert.equal(
        (await filled(peer.jobs, 10))
          .splice(0)
          .map(job => `${job.payload} ${job.attempt}`)
          .join(', '),
        'retried 2, extended 2, backed off 3, unmatched 1, a 2, b 1, c 2, d 2, e 1, f 1',
      );
    }
    assert.equal(await peer.queue({ queue: 'new', payload: 1 }), 36);
  });

  it('of a later format are refused', async () => {
    await withDatabase(db => {
      const record = Buffer.from('....2');
      record.writeUInt32BE(zlib.crc32('2', zlib.crc32('format')));
      return db.put('format', record, 0);
    });
    await assert.rejects(mesh.join('reader'), { code: 'STORE_FORMAT', message: /format 2/ });
  });
});
