// The properties of the codec, the frame decoder and the handshake. The tests run each briefly, and run.js for long.
const assert = require('node:assert/strict');
const { Duplex } = require('node:stream');
const { inspect } = require('node:util');
const fc = require('fast-check');
const { BatchWriter, readBatch } = require('../../dist/protocol/batch');
const { Codec, ValueReader } = require('../../dist/protocol/codec');
const { FrameDecoder } = require('../../dist/protocol/frame_decoder');
const { decodePacket, encodePacket } = require('../../dist/protocol/packet');
const { Connection, STRANGER_LIMIT } = require('../../dist/transport/connection');
const { challenge, introduce } = require('../../dist/transport/handshake');

const anyText = fc.oneof(
  fc.string({ unit: 'binary' }),
  fc.string({ unit: 'grapheme', minLength: 60, maxLength: 300 }),
  fc.array(fc.constantFrom('\ud800', '\udc00', '\ufeff', '\0', 'é', 'a')).map(units => units.join('')),
);
const key = fc.oneof(
  fc.constantFrom('a', 'b', 'c', '0', '', '__proto__', 'constructor', 'toJSON', 'hasOwnProperty'),
  anyText,
);
const json = fc.jsonValue({ maxDepth: 3 });
const value = fc.oneof(
  json,
  fc.anything({
    key,
    values: [
      anyText,
      fc.double(),
      fc.integer(),
      fc.maxSafeInteger(),
      fc.boolean(),
      fc.constantFrom(null, undefined, -0),
    ],
    withBigInt: true,
    withBoxedValues: true,
    withDate: true,
    withMap: true,
    withSet: true,
    withSparseArray: true,
    withTypedArray: true,
  }),
);

/** Compared as text, which also checks key order, because Node 20 does not count two invalid dates as equal. */
function comparable(item) {
  return inspect(item, { depth: null, maxArrayLength: null, maxStringLength: null });
}

/** What a peer reads: it knows only the shapes that were sent before the value. */
function carry(codec, reader, item) {
  const { bytes, start, end } = codec.encode(item);
  while (reader.shapeCount < codec.shapes.length) reader.learn(codec.decode(codec.encodeShape(reader.shapeCount)));
  return reader.read(bytes, start, end, true);
}

function mutate(bytes, edits) {
  const copy = Buffer.from(bytes);
  for (const [at, byte] of edits) copy[at % copy.length] = byte;
  return copy;
}
const edits = fc.array(fc.tuple(fc.nat(), fc.oneof(fc.nat(255), fc.constantFrom(0xc1, 0xdd, 0xdf, 0xdb, 0xff))), {
  maxLength: 4,
});

function split(bytes, cuts) {
  const points = [0, ...new Set(cuts.map(cut => cut % bytes.length))].sort((a, b) => a - b);
  return points.map((point, i) => bytes.subarray(point, points[i + 1])).filter(chunk => chunk.length > 0);
}

function decodeAll(chunks, limit) {
  const decoder = new FrameDecoder(limit);
  const frames = [];
  for (const chunk of chunks) {
    decoder.push(chunk);
    for (let frame; (frame = decoder.next());) frames.push(frame);
    assert.ok(decoder.buffered < limit + 24, 'holds more than one packet');
  }
  return frames;
}

/** Throwing is the right answer to bad bytes; growing is not. */
function survives(work) {
  const before = process.memoryUsage.rss();
  try {
    work();
  } catch (error) {
    if (error instanceof assert.AssertionError) throw error;
  }
  assert.ok(process.memoryUsage.rss() - before < 64 * 2 ** 20, 'allocated past the limit');
}

const packet = fc.record(
  {
    json: fc.record({ type: fc.string(), more: fc.string({ unit: 'binary' }) }, { noNullPrototype: true }),
    body: fc.uint8Array({ maxLength: 200 }).map(bytes => Buffer.from(bytes)),
    id: fc.maxSafeNat(),
    timeout: fc.nat(),
    response: fc.boolean(),
  },
  { noNullPrototype: true },
);

/** Two ends of a connection in memory. `tamper` may change what the first end writes. */
function connectedPair(tamper = bytes => [bytes]) {
  const end = send =>
    new Duplex({
      read() {},
      write(bytes, _encoding, done) {
        send(Buffer.from(bytes));
        done();
      },
    });
  const first = end(bytes => tamper(bytes).forEach(chunk => second.push(chunk)));
  const second = end(bytes => first.push(bytes));
  first.on('close', () => second.destroy());
  second.on('close', () => first.destroy());
  return [new Connection(first), new Connection(second)];
}

/** Runs both sides. A side that still waits once the streams are quiet would be ended by its deadline. */
async function shakeHands(dialler, listener, tamper) {
  const [near, far] = connectedPair(tamper);
  const both = Promise.all([
    introduce(near, { channel: 'c', ...dialler }, 1000),
    far.nextPacket().then(first => Boolean(first) && challenge(far, first, { channel: 'c', ...listener })),
  ]);
  await new Promise(setImmediate);
  near.destroy();
  const [{ is }, admitted] = await both;
  return { trusts: is === 'trusted', admitted };
}

const party = fc.record({ secret: fc.constantFrom('one', 'two', 'ü'), port: fc.constantFrom(1, 2) });

module.exports = {
  'values arrive as structuredClone would leave them': fc.property(fc.array(value, { maxLength: 4 }), items => {
    const codec = new Codec(2 ** 26, undefined, {});
    const reader = new ValueReader();
    // Repeats take each shape from unknown to remembered.
    for (let round = 0; round < 6; round++) {
      for (const item of items) assert.equal(comparable(carry(codec, reader, item)), comparable(structuredClone(item)));
    }
  }),

  'a damaged value is read or refused': fc.property(value, edits, (item, changes) => {
    const bytes = mutate(new Codec(2 ** 26, undefined, {}).encode(item).view(), changes);
    survives(() => new ValueReader().read(bytes, 0, bytes.length, true));
  }),

  'a damaged batch is read or refused': fc.property(
    fc.array(json, { minLength: 1, maxLength: 3 }),
    edits,
    (items, changes) => {
      const codec = new Codec(2 ** 26, undefined, {});
      const batch = new BatchWriter();
      items.some((item, id) => batch.add(1, id, 0, 0, codec.encode(item)));
      const bytes = mutate(Buffer.concat([batch.seal(), batch.tail ?? Buffer.alloc(0)]), changes);
      survives(() =>
        decodeAll([bytes], 2 ** 20).forEach(frame => readBatch(frame, new ValueReader(), { receive() {} })),
      );
    },
  ),

  'packets decode alike however they are cut': fc.property(
    fc.array(packet, { minLength: 1 }),
    fc.array(fc.nat()),
    (packets, cuts) => {
      const chunks = split(Buffer.concat(packets.map(encodePacket)), cuts);
      assert.deepEqual(decodeAll(chunks, 4096).map(decodePacket), packets);
    },
  ),

  'arbitrary bytes are refused or held within the limit': fc.property(
    fc.oneof(
      fc.uint8Array({ minLength: 1, maxLength: 9000, size: 'max' }),
      fc.tuple(packet.map(encodePacket), edits).map(pair => mutate(...pair)),
    ),
    fc.array(fc.nat()),
    (bytes, cuts) => {
      try {
        decodeAll(split(Buffer.from(bytes), cuts), STRANGER_LIMIT).forEach(decodePacket);
      } catch (error) {
        assert.equal(error.code, 'BAD_PACKET');
      }
    },
  ),

  'a handshake succeeds just when secret and port agree': fc.asyncProperty(
    party,
    party,
    fc.array(fc.nat()),
    async (a, b, cuts) => {
      const agree = a.secret === b.secret && a.port === b.port;
      assert.deepEqual(await shakeHands(a, b, bytes => split(bytes, cuts)), { trusts: agree, admitted: agree });
    },
  ),

  'no change to its bytes lets in one that lacks the secret': fc.asyncProperty(edits, async changes => {
    const outcome = await shakeHands({ secret: 'guess', port: 1 }, { secret: 'real', port: 1 }, bytes => [
      mutate(bytes, changes),
    ]);
    assert.deepEqual(outcome, { trusts: false, admitted: false });
  }),
};
