// The calling side of any peer in peers/.
const assert = require('node:assert');
const { peakMemory, throughput } = require('../harness/measure');
const { values } = require('./values');

let client;
let kind;
let make;
let check;
let sent = 0;
let heard = 0;
const waiting = [];

function onPush(value) {
  check(value, heard++);
  if (waiting[0]?.count === heard) waiting.shift().resolve();
}

exports.open = async config => {
  ({ kind } = config);
  ({ make, check } = values(kind));
  client = await require(`./peers/${config.peer}`).connect(config);
  if (config.pushes) await client.listen(onPush);
};

exports.peakMemory = peakMemory;

exports.hasHeard = count => heard >= count || new Promise(resolve => waiting.push({ count, resolve }));

exports.calls = ({ seconds, inFlight }) =>
  throughput(() => client.call(make(sent++)), { seconds, inFlight, first: sent, check });

/** One-way calls, 100 at a time, each hundred confirmed by a call that returns the leader's count. */
exports.oneWay = async ({ seconds, inFlight }) => {
  async function hundred() {
    for (let i = 0; i < 100; i++) client.notify(make(sent++));
    const expected = sent;
    assert.equal(await client.received(), expected);
  }
  return { value: 100 * (await throughput(hundred, { seconds, inFlight })).value };
};

exports.streams = async ({ seconds, length }) => {
  async function readAll() {
    let read = 0;
    await client.stream(kind, length, item => check(item, read++));
    assert.equal(read, length);
  }
  const start = performance.now();
  let items = 0;
  for (; performance.now() - start < seconds * 1000; items += length) await readAll();
  return { value: (items * 1000) / (performance.now() - start) };
};

let mirrors;
/** Reads 16 mirrors in turn, so that the compiler cannot move one read out of the loop. */
exports.mirrorReads = async ({ seconds }) => {
  mirrors ??= await Promise.all(Array.from({ length: 16 }, (_, n) => client.mirror(`config:${n}`, make(n))));
  async function read() {
    for (let n = 0; n < 10000; n++) if (mirrors[n % 16].value.id !== n % 16) throw new Error('wrong value');
  }
  return { value: 10000 * (await throughput(read, { seconds })).value };
};
