const { once } = require('node:events');
const net = require('node:net');
const { freePort } = require('../support/ports');

/** A loopback link to `target`, a port, that a test can break. */
async function startProxy(target) {
  const sockets = new Set();
  let passing = { up: true, down: true };
  function carry(from, to, direction) {
    sockets.add(from);
    // A stream with a hole in it is of no use, so one that has lost bytes stays silent, as a broken route would.
    let hasLost = false;
    from.on('data', bytes => (hasLost ||= !passing[direction]) || to.write(bytes));
    from.on('error', () => {});
    from.on('close', () => {
      sockets.delete(from);
      if (passing[direction]) to.destroy();
    });
  }
  const server = net.createServer({ noDelay: true }, near => {
    const far = net.connect({ port: proxy.target, host: '127.0.0.1', noDelay: true });
    near.on('data', bytes => proxy.resetAt?.test(bytes) && proxy.reset());
    carry(near, far, 'up');
    carry(far, near, 'down');
  });
  const port = await freePort();
  const proxy = {
    port,
    target,
    url: `redis://127.0.0.1:${port}`,
    /** A pattern. A command that matches it resets every connection. */
    resetAt: undefined,
    /** Nothing passes, and neither side is told. */
    cut: () => void (passing = { up: false, down: false }),
    /** Commands still run, but their replies are lost. */
    mute: () => void (passing = { up: true, down: false }),
    /** Resets every connection, and lets new ones through. */
    reset() {
      passing = { up: true, down: true };
      for (const socket of sockets) socket.destroy();
    },
    close() {
      proxy.reset();
      return new Promise(resolve => server.close(resolve));
    },
  };
  await once(server.listen(port, '127.0.0.1'), 'listening');
  return proxy;
}

module.exports = { startProxy };
