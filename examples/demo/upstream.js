// A stand-in for a registry or a database: it answers each line with the next ticket number.
const { once } = require('node:events');
const net = require('node:net');
const readline = require('node:readline');

async function startUpstream() {
  const upstream = { port: 0, tickets: 0, open: 0, opened: 0, close: () => server.close() };
  const server = net.createServer({ noDelay: true }, socket => {
    upstream.open++;
    upstream.opened++;
    socket.on('close', () => upstream.open--);
    readline
      .createInterface({ input: socket })
      .on('line', () => socket.write(`${++upstream.tickets}\n`))
      .on('error', () => socket.destroy());
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  upstream.port = server.address().port;
  return upstream;
}

module.exports = { startUpstream };
