const assert = require('node:assert/strict');
const { runNode } = require('./example');

describe('examples/opentelemetry with the real SDK', () => {
  let spans;

  before(async () => {
    const { stdout } = await runNode(['examples/opentelemetry/index.js']);
    spans = stdout
      .trim()
      .split('\n')
      .map(line => JSON.parse(line));
  });

  /** The span of that name, and then its ancestors within the same trace. */
  function ancestry(name) {
    const chain = [];
    const parentOf = child => spans.find(span => span.traceId === child.traceId && span.spanId === child.parentId);
    for (let span = spans.find(each => each.name === name); span; span = parentOf(span)) chain.push(span);
    return chain;
  }

  for (const [item, caller] of Object.entries({ apple: 'follower', pear: 'follower', plum: 'leader' })) {
    it(`puts the leader's work on ${item} under the ${caller}'s own request`, () => {
      assert.deepEqual(
        ancestry(`query ${item}`).map(span => `${span.role}: ${span.name}`),
        [`leader: query ${item}`, 'leader: Stock/count', `${caller}: request ${item}`],
      );
    });
  }

  // Each process prints its spans in the order in which they ended.
  it("ends a call's span after the work inside it", () => {
    for (const item of ['apple', 'plum', 'unicorn']) {
      const [query, call] = ancestry(`query ${item}`);
      assert.ok(spans.indexOf(query) < spans.indexOf(call), item);
    }
  });

  it('keeps four calls in four traces', () => {
    assert.equal(spans.length, 12);
    assert.equal(new Set(spans.map(span => span.traceId)).size, 4);
  });

  it('marks only the failed call as an error', () => {
    const call = ancestry('query unicorn')[1];
    assert.equal(call.error, 'no such item');
    assert.deepEqual(
      spans.filter(span => span.error),
      [call],
    );
  });
});
