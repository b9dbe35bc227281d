// Routed request and reply, through a mesh or NATS.
const { connect } = require('@nats-io/transport-node');
const { joinMesh } = require('cluster-baton/mesh');
const { throughput } = require('../harness/measure');
const { values } = require('./values');

const IN_EUROPE = { application: 'worker', ops: [{ path: '/zone', op: '$eq', to: { value: 'eu' } }] };
const QUERIES = {
  condition: () => IN_EUROPE,
  key: n => ({ application: 'worker', key: `user-${n}` }),
  selector: () => ({ ...IN_EUROPE, selector: { $min: 'load' } }),
};
// By default the NATS client captures a stack trace for each request.
const connectToNats = url => connect({ servers: url, noAsyncTraces: true });
const isNats = url => url.startsWith('nats:');
const encode = value => Buffer.from(JSON.stringify(value));
const decode = ({ data }) => JSON.parse(Buffer.from(data.buffer, data.byteOffset, data.length).toString());
let request;

exports.lead = async (url, cluster) => {
  await joinMesh(url, { application: 'router', cluster });
};

/** With `reportsLoad`, a worker changes its metadata after each request, so that no answer to a query can be reused. */
exports.serve = async (url, cluster, count, reportsLoad) => {
  if (isNats(url)) {
    const nats = await connectToNats(url);
    nats.subscribe('worker.eu', { queue: 'all', callback: (_, message) => message.respond(encode(decode(message))) });
    return nats.flush();
  }
  const workers = Array.from({ length: count }, async (_, n) => {
    let load = n / count;
    const peer = await joinMesh(url, { application: 'worker', metadata: { zone: 'eu', load }, cluster });
    peer.on('message', async message => {
      if (reportsLoad) await peer.updateMetadata({ load: ++load });
      message.reply(message.payload);
    });
  });
  await Promise.all(workers);
};

exports.connect = async (url, cluster) => {
  if (isNats(url)) {
    const nats = await connectToNats(url);
    request = payload => nats.request('worker.eu', encode(payload), { timeout: 60_000 }).then(decode);
  } else {
    const peer = await joinMesh(url, { application: 'caller', cluster });
    request = (payload, query) => peer.request({ query, payload, timeout: 60_000 });
  }
};

exports.measure = ({ seconds, inFlight, kind = 'small', query = 'condition' }) => {
  const { make, check } = values(kind);
  return throughput(n => request(make(n), QUERIES[query](n)), { seconds, inFlight, check });
};
