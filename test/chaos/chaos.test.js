const assert = require('node:assert/strict');
const { audit } = require('./audit');
const { chaos } = require('./chaos');

describe('chaos', () => {
  it('breaks no promise through 80 faults', async function () {
    this.timeout(120_000);
    const { problems, faultCount, leaders, calls } = await chaos({ seed: 1, faults: 80, seconds: 60 });
    assert.deepEqual(problems, []);
    assert.ok(
      faultCount === 80 && leaders > 10 && calls > 500,
      `${faultCount} faults, ${leaders} leaders, ${calls} calls`,
    );
  });

  describe('audit', () => {
    const entry = (what, pid, serial) => ({ what, pid, channel: 'red', client: 'c', serial });
    const lost = { client: 'c', serial: 1, code: 'LEADER_LOST', pid: 1 };
    const found = (entries, rest) =>
      audit({ journal: [entry('open', 1), ...entries], failures: [], closed: [], ...rest }).join();

    it('accepts a call lost to a kill, and a successor after a kill or a close', () => {
      assert.equal(
        found([entry('kill', 1), entry('open', 2), entry('close', 2), entry('open', 3)], { failures: [lost] }),
        '',
      );
    });

    it('notices each broken promise', () => {
      assert.match(found([entry('open', 2)]), /two real clients/);
      assert.match(found([entry('run', 1, 1), entry('run', 1, 1)]), /ran twice/);
      assert.match(found([entry('run', 1, 2), entry('run', 1, 1)]), /out of order/);
      assert.match(found([entry('close', 1), entry('run', 1, 1)]), /did not lead/);
      assert.match(found([entry('close', 1)], { failures: [lost] }), /failed with LEADER_LOST/);
      assert.match(found([entry('run', 1, 1)], { failures: [{ ...lost, code: 'CLOSED', isClosing: true }] }), /CLOSED/);
      assert.match(found([entry('fire', 1, 1)], { closed: [{ client: 'c', oneways: 2 }] }), /neither ran nor/);
    });
  });
});
