const { randomInt } = require('node:crypto');
const { once } = require('node:events');
const net = require('node:net');

/** A free loopback port below the ephemeral range, so that no outgoing connection takes it meanwhile. */
async function freePort() {
  for (let attempt = 0; attempt < 100; attempt++) {
    const port = randomInt(10000, 32000);
    const server = net.createServer().listen({ port, host: '127.0.0.1', exclusive: true });
    try {
      await once(server, 'listening');
    } catch {
      continue;
    }
    await new Promise(resolve => server.close(resolve));
    return port;
  }
  throw new Error('found no free port');
}

module.exports = { freePort };
