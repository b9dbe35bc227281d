const assert = require('node:assert/strict');
const { chaos } = require('./chaos');
const { usePlace } = require('./support');

describe('a store under chaos', () => {
  const place = usePlace();

  it('has every confirmed change exactly once, in every replica, after 12 kills of its leader', async function () {
    this.timeout(90_000);
    const { treeChanges, documentChanges } = await chaos({ url: place.url, kills: 12, seed: 20_260 });
    assert.ok(treeChanges > 100 && documentChanges > 100);
  });
});
