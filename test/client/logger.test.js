const assert = require('node:assert/strict');
const { execFile } = require('node:child_process');
const { promisify } = require('node:util');
const { freePort } = require('../support/ports');

describe('the default logger', () => {
  it("is egg-logger's console logger, loaded at the first line", async () => {
    const args = [require.resolve('../fixtures/client/logging'), String(await freePort())];
    const { stdout, stderr } = await promisify(execFile)(process.execPath, args);
    assert.match(stdout, /loaded early: false/);
    assert.match(stdout, /WARN \d+ \[cluster-baton:Noisy\] only the newest 20000 publications/);
    assert.match(stderr, /ERROR \d+ .*nobody listens/);
  });
});
