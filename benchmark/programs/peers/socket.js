// The floor for one call at a time: 64 bytes there and back on a TCP socket, with nothing encoded or parsed.
const assert = require('node:assert');
const { once } = require('node:events');
const net = require('node:net');

exports.serve = async ({ port }) => {
  const server = net.createServer({ noDelay: true }, socket => {
    socket.on('data', data => socket.write(data)).on('error', () => socket.destroy());
  });
  await once(server.listen(port, '127.0.0.1'), 'listening');
  return {};
};

exports.connect = async ({ port }) => {
  const socket = net.connect({ port, host: '127.0.0.1', noDelay: true });
  const bytes = Buffer.alloc(64, 'x');
  let answer;
  socket.on('data', data => answer(data));
  return {
    call: value =>
      new Promise(resolve => {
        answer = data => {
          assert.equal(data.length, bytes.length);
          resolve(value);
        };
        socket.write(bytes);
      }),
  };
};
