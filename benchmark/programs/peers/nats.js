// NATS request-reply and publish, with JSON or raw bytes.
const { connect } = require('@nats-io/transport-node');
const { echo } = require('./common');

async function open({ url, binary }) {
  return {
    // By default the client captures a stack trace for each request.
    nats: await connect({ servers: url, noAsyncTraces: true }),
    encode: binary ? value => value : value => Buffer.from(JSON.stringify(value)),
    decode: ({ data }) => {
      const buffer = Buffer.from(data.buffer, data.byteOffset, data.length);
      return binary ? buffer : JSON.parse(buffer.toString());
    },
  };
}

exports.serve = async config => {
  const { nats, encode, decode } = await open(config);
  nats.subscribe('echo', { callback: async (_error, message) => message.respond(encode(await echo(decode(message)))) });
  await nats.flush();
  return { push: value => nats.publish('news', encode(value)) };
};

exports.connect = async config => {
  const { nats, encode, decode } = await open(config);
  return {
    call: value => nats.request('echo', encode(value), { timeout: 60000 }).then(decode),
    listen(listener) {
      nats.subscribe('news', { callback: (_error, message) => listener(decode(message)) });
      return nats.flush();
    },
  };
};
