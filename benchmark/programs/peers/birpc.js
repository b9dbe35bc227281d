// birpc over TCP: lines of JSON, or length-prefixed v8 serialization for Buffers. One tick's writes go out together.
const { once } = require('node:events');
const net = require('node:net');
const v8 = require('node:v8');
const { echo } = require('./common');

function corked(socket, data) {
  if (!socket.writableCorked) {
    socket.cork();
    process.nextTick(() => socket.uncork());
  }
  socket.write(data);
}

const jsonLines = socket => ({
  serialize: JSON.stringify,
  deserialize: JSON.parse,
  post: line => corked(socket, `${line}\n`),
  on(receive) {
    let rest = '';
    socket.setEncoding('utf8').on('data', chunk => {
      const lines = chunk.split('\n');
      lines[0] = rest + lines[0];
      rest = lines.pop();
      for (const line of lines) receive(line);
    });
  },
});

const v8Frames = socket => ({
  serialize: v8.serialize,
  deserialize: v8.deserialize,
  post(frame) {
    const header = Buffer.allocUnsafe(4);
    header.writeUInt32BE(frame.length);
    corked(socket, header);
    corked(socket, frame);
  },
  on(receive) {
    let length;
    socket.on('readable', () => {
      for (let data; (data = socket.read(length ?? 4));) {
        if (length) receive(data);
        length = length ? undefined : data.readUInt32BE();
      }
    });
  },
});

async function attach(socket, functions, binary) {
  const { createBirpc } = await import('birpc');
  socket.on('error', () => socket.destroy());
  // No timer for each call: birpc is faster without.
  return createBirpc(functions, { ...(binary ? v8Frames : jsonLines)(socket), timeout: -1 });
}

exports.serve = async ({ port, binary }) => {
  const pushes = [];
  const server = net.createServer({ noDelay: true }, async socket => {
    const rpc = await attach(socket, { echo, listen: () => void pushes.push(rpc.onPush.asEvent) }, binary);
  });
  await once(server.listen(port, '127.0.0.1'), 'listening');
  return { push: value => pushes.forEach(push => push(value)) };
};

exports.connect = async ({ port, binary }) => {
  const functions = {};
  const rpc = await attach(net.connect({ port, host: '127.0.0.1', noDelay: true }), functions, binary);
  return {
    call: rpc.echo,
    listen(listener) {
      functions.onPush = listener;
      return rpc.listen();
    },
  };
};
