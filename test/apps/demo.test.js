const assert = require('node:assert/strict');
const { scripts } = require('../../package.json');
const { runNode } = require('./example');

describe('npm start', () => {
  it('shows four workers on one connection, before and after the leader is killed', async () => {
    const { stdout, stderr } = await runNode(scripts.start.split(' ').slice(1));
    const leaders = [...stdout.matchAll(/leader {3}(\d+): 1000 calls answered/g)].map(match => match[1]);
    assert.equal(new Set(leaders).size, 2);
    assert.match(
      stdout,
      new RegExp(`Killing the leader, ${leaders[0]}, .*\nWorker ${leaders[1]} took over in \\d+ ms`),
    );
    assert.deepEqual(stdout.match(/\d+ open, \d+ ever/g), ['1 open, 1 ever', '1 open, 2 ever']);
    assert.match(stdout, /7000 calls got 7000 different tickets/);
    assert.equal(stderr, '');
  });
});
