const assert = require('node:assert/strict');
const { BatchWriter, isBatch, readBatch } = require('../../dist/protocol/batch');
const { Codec, ValueReader } = require('../../dist/protocol/codec');
const { FrameDecoder } = require('../../dist/protocol/frame_decoder');
const { decodePacket, encodePacket } = require('../../dist/protocol/packet');

function read(chunks) {
  const decoder = new FrameDecoder(1024);
  const seen = [];
  for (const chunk of chunks) {
    decoder.push(chunk);
    for (let frame; (frame = decoder.next());) {
      if (isBatch(frame))
        readBatch(frame, new ValueReader(), { receive: (...message) => seen.push(message.slice(0, 5)) });
      else seen.push(decodePacket(frame));
    }
  }
  assert.equal(decoder.buffered, 0);
  return seen;
}

describe('frames', () => {
  const packet = { json: { type: 'é' }, body: Buffer.from([7, 8]), id: 2 ** 32 + 5, timeout: 3000, response: true };

  it('have a 24-byte big-endian header, then JSON, then the body', () => {
    const header = ['01', '01', '0000', '0000000100000005', '00000bb8', '0000000d', '00000002'].join('');
    assert.equal(encodePacket(packet).toString('hex'), `${header}${Buffer.from('{"type":"é"}').toString('hex')}0708`);
  });

  it('decode alike when split at every offset, and at every pair of offsets', () => {
    const batch = new BatchWriter();
    batch.add(1, 2 ** 40, 3, 4, new Codec(1024, undefined, {}).encode(['名', { n: 1 }]));
    batch.add(5, 6, 0, 0, undefined);
    const bytes = Buffer.concat([encodePacket(packet), batch.seal(), encodePacket(packet)]);
    const expected = [packet, [1, 2 ** 40, 3, 4, ['名', { n: 1 }]], [5, 6, 0, 0, undefined], packet];
    for (let i = 1; i < bytes.length; i++) {
      assert.deepEqual(read([bytes.subarray(0, i), bytes.subarray(i)]), expected);
      for (let j = i + 1; j < bytes.length; j++) {
        assert.deepEqual(read([bytes.subarray(0, i), bytes.subarray(i, j), bytes.subarray(j)]), expected);
      }
    }
    assert.deepEqual(read([...bytes].map(byte => Buffer.of(byte))), expected);
  });

  it('are refused at the first byte that cannot start one', () => {
    assert.throws(() => read([Buffer.from('G')]), { code: 'BAD_PACKET' });
  });

  it('are refused by their declared length, before the bytes arrive', () => {
    const header = encodePacket({ ...packet, body: Buffer.alloc(2000) }).subarray(0, 24);
    assert.throws(() => read([header]), { code: 'BAD_PACKET', message: /2013 bytes.*1024/ });
  });
});
