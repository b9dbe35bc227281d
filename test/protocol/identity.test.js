const assert = require('node:assert/strict');
const { keyOf } = require('../../dist/protocol/canonical');
const { differingParts, identify } = require('../../dist/protocol/identity');

const digest = (...args) => identify('c', args).digest;

describe('the digest of constructor arguments', () => {
  it('ignores key order, undefined fields, functions and class instances', () => {
    class Agent {
      id = Math.random();
    }
    assert.equal(
      digest({ a: 1, b: [2] }),
      digest({ b: [2], c: undefined, f() {}, agent: new Agent(), a: 1 }, undefined),
    );
  });

  it('tells URL, Buffer, Date, Map and Set apart by value', () => {
    const makers = [
      n => new URL(`redis://h${n}`),
      n => Buffer.of(n),
      n => new Date(n),
      n => new Map([['k', n]]),
      n => new Set([n]),
      n => n,
      String,
    ];
    const digests = makers.flatMap(make => [digest({ v: make(1) }), digest({ v: make(2) })]);
    assert.equal(new Set(digests).size, makers.length * 2);
    for (const make of makers) assert.equal(digest({ v: make(1) }), digest({ v: make(1) }));
  });

  it('tolerates cycles, however tangled', () => {
    const tangle = host => {
      const nodes = Array.from({ length: 40 }, () => ({ host }));
      for (const node of nodes) node.all = [...nodes];
      return nodes[0];
    };
    assert.equal(digest(tangle('a')), digest(tangle('a')));
    assert.notEqual(digest(tangle('a')), digest(tangle('b')));
  });

  it('names the keys that differ', () => {
    const parts = differingParts(
      identify('c', [{ host: 'a', db: 1 }, 5]),
      identify('c', [{ host: 'b', db: 1, tls: true }, 5]),
    );
    assert.deepEqual(parts, ['arguments[0].host', 'arguments[0].tls']);
  });
});

describe('the default key of a registration', () => {
  it('is its JSON with sorted keys', () => assert.equal(keyOf({ b: [1, 'x'], a: null }), '{"a":null,"b":[1,"x"]}'));

  it('tells apart what JSON would not', () => {
    assert.notEqual(keyOf({ ids: new Set([1]) }), keyOf({ ids: new Set([2]) }));
    assert.notEqual(keyOf(1n), keyOf(2n));
  });
});
