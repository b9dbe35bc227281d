const assert = require('node:assert/strict');
const { chaos } = require('./chaos');
const { partition } = require('./partition');
const { newName, useWorld } = require('./support');

describe('three hosts', function () {
  this.timeout(120_000);
  const world = useWorld();
  const brief = { kills: 5, every: 1, workersEach: 2, longCut: 800, seed: 20_260 };

  it('give up one that is cut off, hand on its job and its lease, and take it back', async () => {
    const redis = await world.redis();
    const proxies = await Promise.all([1, 2, 3].map(() => world.proxy(redis)));
    await partition(
      proxies.map(({ url, cut, reset }) => ({ url, cut, heal: reset, options: { scope: newName(), lease: 1200 } })),
    );
  });

  it('keep every confirmed change and job exactly once, while leaders and Redis are killed and a link breaks', async () => {
    const [state, mesh] = await Promise.all([chaos('state', brief), chaos('mesh', brief)]);
    assert.ok(state.treeChanges > 50 && state.documentChanges > 50 && mesh.confirmed > 50);
  });
});
