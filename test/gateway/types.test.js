const assert = require('node:assert/strict');
const { spawnSync } = require('node:child_process');
const path = require('node:path');

const root = path.join(__dirname, '../..');

/** Type-checks a fixture, and gives the files that it took. */
function check(fixture, ...options) {
  const tsc = path.join(root, 'node_modules/typescript/bin/tsc');
  const common = ['--ignoreConfig', '--noEmit', '--strict', '--listFiles', '--module', 'nodenext'];
  const args = [tsc, ...common, ...options, `test/fixtures/gateway/${fixture}`];
  const { status, stdout, stderr } = spawnSync(process.execPath, args, { cwd: root, encoding: 'utf8' });
  assert.ok(status === 0, stdout.replace(/^\/.*\n/gm, '') + stderr);
  return stdout;
}

describe("the gateway's types", () => {
  it("follow the reducer in a page, with none of Node's", () => {
    const files = check('page.mts', '--lib', 'es2022,dom');
    assert.match(files, /dist\/browser\/client\.d\.ts/);
    assert.doesNotMatch(files, /@types\/node/);
  });

  it("follow the store's kinds in a server, with none of ws's", () => {
    assert.doesNotMatch(check('server.mts', '--lib', 'es2023', '--types', 'node'), /@types\/ws/);
  });

  it('match what ES modules can import', async () => {
    assert.equal(typeof (await import('cluster-baton/browser')).connect, 'function');
    assert.equal(typeof (await import('cluster-baton/gateway')).attachGateway, 'function');
  });
});
