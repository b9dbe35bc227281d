// What the benchmarks send. Each kind is a function from a call's number to a value that carries that number.
const assert = require('node:assert');

let seed = 1;
/** A seeded integer below `limit`, so that every contender gets the same values. */
const below = limit => (seed = (seed * 48271) % 2147483647) % limit;
const pick = items => items[below(items.length)];
const times = (count, make) => Array.from({ length: count }, make);
const hex = length => times(length, () => below(16).toString(16)).join('');

const ENGLISH = 'order service cache gateway payment retry stable blue the of and for shipping account north'.split(
  ' ',
);
const WORLD = '配置中心 服务注册 订单 サービス 설정 Привет заказ δοκιμή مرحبا größe café 🚀 ok'.split(' ');
const words = (count, vocabulary = ENGLISH) => times(count, () => pick(vocabulary)).join(' ');
const timestamp = () => 1.7e12 + below(2e9);

const instance = () => ({
  host: `10.${below(256)}.${below(256)}.${below(256)}`,
  port: 1024 + below(60000),
  weight: below(1000) / 10,
  healthy: below(10) > 0,
  lastBeat: timestamp(),
  metadata: {
    zone: `${pick(['eu-west', 'us-east', 'ap-south'])}-${below(4)}`,
    version: `${below(9)}.${below(30)}.${below(30)}`,
    ...(below(4) === 0 && { canary: true }),
  },
});

const orderLine = () => ({
  sku: hex(12),
  title: words(3 + below(6)),
  quantity: 1 + below(5),
  price: below(100000) / 100,
  tags: times(below(4), () => pick(ENGLISH)),
  discount: below(3) === 0 ? { code: hex(6), percent: below(50) } : null,
});

const comment = () => ({
  author: { name: words(2), uid: below(1e9) },
  postedAt: new Date(timestamp()).toISOString(),
  body: words(10 + below(50)),
  likes: below(500),
});

/** A registry entry, an order or a thread, with as many rows as make about `bytes` of JSON. */
function record(bytes) {
  const [head, field, row] = pick([
    [{ service: `com.example.${pick(ENGLISH)}`, checksum: hex(32) }, 'instances', instance],
    [{ customer: { name: words(2), email: `${hex(8)}@example.com` }, paid: true }, 'lines', orderLine],
    [{ subject: words(8), updatedAt: timestamp() }, 'comments', comment],
  ]);
  const rows = [];
  for (let size = 200; size < bytes; size += JSON.stringify(rows.at(-1)).length) rows.push(row());
  return { ...head, [field]: rows };
}

const bytes = length => Buffer.from(times(length, () => below(256)));

/** Takes turns among `count` values, built beforehand because building one costs more than sending it. */
function pool(count, make) {
  // Parsing gives the flat strings and plain shapes of data that came from an upstream server.
  const values = JSON.parse(JSON.stringify(times(count, make)));
  return n => ({ id: n, data: values[n % count] });
}

function bufferPool(count, length) {
  const buffers = times(count, () => bytes(length));
  return n => {
    const buffer = buffers[n % count];
    buffer.writeUInt32BE(n);
    return buffer;
  };
}

const kinds = {
  small: () => n => {
    if (n % 3 === 0) return { id: n, key: `session:${n}`, ttl: 30 + (n % 600) };
    if (n % 3 === 1) return { id: n, service: ENGLISH[n % ENGLISH.length], healthy: n % 7 > 0, load: (n % 997) / 100 };
    return { id: n, user: 100000 + (n % 90001), roles: ['read', ENGLISH[n % ENGLISH.length]] };
  },
  record: () => pool(512, () => record(3000 + below(2000))),
  newKeys: () => n => {
    const scores = {};
    for (let i = 0; i < 20; i++) scores[`user:${n}:${i}`] = (n + i) % 1000;
    return { id: n, scores };
  },
  longText: () => pool(128, () => words(2000 + below(1200))),
  worldText: () =>
    pool(256, () => ({ title: words(4, WORLD), paragraphs: times(8, () => words(10 + below(60), WORLD)) })),
  numbers: () => pool(128, () => times(500, () => (below(2) ? below(1e6) : below(1e9) / 1000))),
  largeRecord: () => pool(6, () => record(1e6)),
  buffer: () => bufferPool(32, 64 * 1024),
  largeBuffer: () => bufferPool(4, 1e6),
};

const makers = {};

/** `make(n)`, and `check(value, n)`, which checks every value's number and compares one in 101 in full. */
function values(kind) {
  const make = (makers[kind] ??= kinds[kind]());
  function check(value, n) {
    const id = Buffer.isBuffer(value) ? value.readUInt32BE() : value.id;
    if (id !== n) throw new Error(`expected value ${n}, got ${id}`);
    if (n % 101 === 0) assert.deepStrictEqual(value, make(n));
  }
  return { make, check };
}

async function* items(kind, count) {
  const { make } = values(kind);
  for (let n = 0; n < count; n++) yield make(n);
}

module.exports = { items, values };
