const assert = require('node:assert/strict');
const vm = require('node:vm');
const { Codec } = require('../../dist/protocol/codec');

const newCodec = (limit = 2 ** 26) => new Codec(limit, undefined, { channel: 'c' });
const codec = newCodec();
const carry = value => codec.decode(codec.encode(value));
const nest = depth => Array.from({ length: depth }).reduce(inner => [inner], 0);

describe('values', () => {
  const unchanged = {
    numbers: [0, -0, 1e21, NaN, -Infinity, 2 ** 53, 0.1, 2n ** 63n, -(2n ** 200n), 5n],
    strings: ['', '\ufeffa', '\ud800', 'x'.repeat(100) + '\udc00', '日本語'.repeat(1000), '\ufeff' + 'y'.repeat(300)],
    collections: [new Map([[{ a: 1 }, new Set([1n])]]), /a.b/giu, new Date(-1), new Date(1700000000123), Object(1)],
    binary: [
      Buffer.from('abc'),
      Buffer.alloc(2 ** 20, 7),
      new Uint8Array([1]),
      new Float64Array([1.5]),
      new ArrayBuffer(3),
    ],
    'binary inside other things': [new Map([['b', Buffer.from('x')]]), { b: Buffer.from('y'), z: -0 }],
    'odd keys': [
      JSON.parse('{"__proto__":{"x":1}}'),
      { constructor: 1 },
      { toJSON: 1 },
      { '\ud800': 1 },
      { a: undefined },
    ],
    'odd arrays': [Object.assign([], { 2: 'c' }), Object.assign([1], { total: 9 }), [undefined]],
    dictionaries: [Object.fromEntries(Array.from({ length: 70000 }, (_, i) => [`k${i}`, i]))],
  };
  for (const [name, values] of Object.entries(unchanged)) {
    it(`arrive unchanged: ${name}`, () => values.forEach(value => assert.deepEqual(carry(value), value)));
  }

  it('keep cycles and shared references, among few objects and among many', () => {
    for (const count of [0, 100]) {
      const shared = { n: 1 };
      const value = { a: shared, filler: Array.from({ length: count }, () => ({})), b: shared };
      const copy = carry(value);
      assert.equal(copy.a, copy.b);
      value.self = value;
      const cyclic = carry(value);
      assert.equal(cyclic.self, cyclic);
    }
  });

  it('give class instances as plain objects without their functions, and do not call toJSON', () => {
    class Point {
      x = 1;
      move = () => {};
      toJSON() {
        return 'no';
      }
    }
    assert.deepEqual(carry([new Point(), { y: 2, toJSON() {} }, Object.create(null)]), [{ x: 1 }, { y: 2 }, {}]);
  });

  it('give errors with their class, name, stack, cause and own fields', () => {
    class DbError extends RangeError {}
    DbError.prototype.name = 'DbError';
    const error = Object.assign(new DbError('bad', { cause: new AggregateError([new Error('inner')]) }), {
      code: 'E_DB',
      raw: Buffer.from('x'),
    });
    error.self = error;
    const copy = carry(error);
    assert.ok(copy instanceof RangeError);
    assert.deepEqual([copy.name, copy.message, copy.stack], ['DbError', 'bad', error.stack]);
    assert.deepEqual(Object.fromEntries(Object.entries(copy)), { code: 'E_DB', raw: Buffer.from('x'), self: copy });
    assert.equal(copy.self, copy);
    assert.equal(copy.cause.errors[0].message, 'inner');
  });

  it('give a DOMException and an error from another realm as errors', () => {
    const copy = carry(new DOMException('stop', 'AbortError'));
    assert.deepEqual([copy instanceof Error, copy.name, copy.message, copy.code], [true, 'AbortError', 'stop', 20]);
    const foreign = carry(vm.runInNewContext('({ list: [new TypeError("far")] })')).list[0];
    assert.deepEqual([foreign instanceof Error, foreign.name, foreign.message], [true, 'TypeError', 'far']);
  });

  it('keep the plain fields of an error that cannot travel whole', () => {
    const error = Object.assign(new Error('m'), { code: 'E', status: 500, request: Promise.resolve() });
    const copy = codec.decode(codec.encodeError(error));
    assert.deepEqual(
      [copy.message, copy.code, copy.status, copy.stack.slice(0, 50)],
      ['m', 'E', 500, error.stack.slice(0, 50)],
    );
  });

  it('are refused, naming the cause, when they cannot be sent', () => {
    const refusals = [
      [() => {}, /function/],
      [[() => {}], /function/],
      [{ s: Symbol() }, /symbol/],
      [{ p: Promise.resolve() }, /Promise/],
      [new WeakMap(), /WeakMap/],
      [new URL('http://localhost'), /URL/],
      [nest(1001), /deeper than 1000/],
    ];
    for (const [value, message] of refusals)
      assert.throws(() => carry(value), { code: 'UNSENDABLE', message, channel: 'c' });
    assert.equal(JSON.stringify(carry(nest(1000))), JSON.stringify(nest(1000)));
    assert.throws(() => newCodec(1024).encode('x'.repeat(2000)), { code: 'MESSAGE_TOO_LARGE', message: /1024/ });
  });

  it('stay readable after an encode that failed halfway', () => {
    const own = newCodec();
    for (let i = 0; i < 10; i++) {
      const trap = {
        get last() {
          throw new Error('unreadable');
        },
      };
      assert.throws(() => own.encode({ first: { a: 1 }, trap }), { code: 'UNSENDABLE' });
      assert.deepEqual(own.decode(own.encode({ first: { a: 1 }, trap: { last: 2 } })), {
        first: { a: 1 },
        trap: { last: 2 },
      });
    }
  });

  it('survive a getter that encodes another value, or deletes a later field', () => {
    for (let i = 0; i < 10; i++) {
      const value = {
        before: 'b',
        get nested() {
          return carry({ inner: [i] });
        },
        after: 'a',
      };
      assert.deepEqual(carry(value), { before: 'b', nested: { inner: [i] }, after: 'a' });
      assert.deepEqual(
        carry({
          get first() {
            return delete this.second;
          },
          second: 2,
        }).first,
        true,
      );
    }
  });

  it('stay readable, old and new, as the table of shapes fills up', () => {
    const own = newCodec();
    const sent = [];
    for (let shape = 0; shape < 1500; shape++) {
      const value = Array.from({ length: 6 }, (_, i) => ({
        [`field${shape}`]: [i, 'Ā', Buffer.of(i)],
        inner: { [`sub${shape % 70}`]: 64 + i },
      }));
      sent.push([own.encode(value), value]);
      assert.deepEqual(own.decode(sent.at(-1)[0]), value);
    }
    assert.ok(own.shapes.length > 1000 && own.shapes.length <= 1024);
    for (const [encoded, value] of sent) assert.deepEqual(own.decode(encoded), value);
  });

  it('give no place in that table to objects with ever-new keys', () => {
    const own = newCodec();
    for (let i = 0; i < 30000; i++) own.encode({ [`user${i}`]: i });
    assert.equal(own.shapes.length, 0);
  });

  it('give each reader Buffers of its own', () => {
    const encoded = codec.encode(Buffer.alloc(50000, 1));
    codec.decode(encoded).fill(2);
    assert.equal(codec.decode(encoded)[0], 1);
  });
});
