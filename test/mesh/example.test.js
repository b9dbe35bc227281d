const assert = require('node:assert/strict');
const { runNode } = require('../apps/example');

describe('examples/worker-pool', () => {
  it("gives each task to the least loaded worker, and a killed worker's task to another", async () => {
    const { stdout, stderr } = await runNode(['examples/worker-pool/index.js']);
    const [before, killed, after] = stdout.split(/killing worker (\w)/);
    const starters = text => [...text.matchAll(/worker (\w) started (\w+)/g)].map(([, worker]) => worker);
    const [film, album, ...icons] = starters(before);
    const idle = icons[0];
    assert.deepEqual([new Set([film, album, idle]).size, icons, killed], [3, [idle, idle, idle], film]);
    assert.match(
      after,
      new RegExp(`worker ${idle} started film[^]*worker ${idle} finished film[^]*all 5 tasks are done`),
    );
    assert.equal(stderr, '');
  });
});
