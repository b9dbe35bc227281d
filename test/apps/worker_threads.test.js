const assert = require('node:assert/strict');
const { runNode } = require('./example');

describe('examples/worker-threads', () => {
  it('shares one real client among threads, and another thread leads once the first is terminated', async () => {
    const { stdout, stderr } = await runNode(['examples/worker-threads/index.js']);
    const [before, terminated, after] = stdout.split(/terminating thread (\d)/);
    const leaders = text => [...text.matchAll(/got 5, 5, 6 from thread (\d), after 3 misses/g)].map(match => match[1]);
    assert.deepEqual(leaders(before), [terminated, terminated, terminated]);
    const [successor] = leaders(after);
    assert.deepEqual(leaders(after), [successor, successor]);
    assert.notEqual(successor, terminated);
    assert.equal(stderr, '');
  });
});
