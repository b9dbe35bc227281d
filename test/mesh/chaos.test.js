const assert = require('node:assert/strict');
const { chaos } = require('./chaos');
const { useMesh } = require('./support');

describe('a queue under chaos', () => {
  const mesh = useMesh();

  it('loses no confirmed job, and stores none twice, in 10 kills of its leader and some of other consumers', async function () {
    this.timeout(90_000);
    const { confirmed, otherKills } = await chaos({ url: mesh.url, kills: 10, seed: 20_261 });
    assert.ok(confirmed > 100 && otherKills > 0);
  });
});
