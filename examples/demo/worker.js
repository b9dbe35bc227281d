const net = require('node:net');
const readline = require('node:readline');
const cluster = require('cluster-baton');

/** An ordinary client with one connection. It knows nothing of other processes. */
class TicketClient {
  #socket;
  #waiting = [];

  constructor(port) {
    this.#socket = net.connect({ port, host: '127.0.0.1', noDelay: true });
    readline.createInterface({ input: this.#socket }).on('line', line => this.#waiting.shift()(Number(line)));
  }

  async take() {
    this.#socket.write('take\n');
    return new Promise(resolve => this.#waiting.push(resolve));
  }

  close() {
    this.#socket.end();
  }
}

// Every worker runs this line, and only the leader runs `new TicketClient(port)`.
const tickets = cluster(TicketClient).create(Number(process.env.UPSTREAM_PORT));

tickets.on('cluster:leader', ({ pid }) => process.send({ leader: pid }));
process.on('message', async ({ take }) => {
  process.send({ taken: await Promise.all(Array.from({ length: take }, () => tickets.take())) });
});
process.on('disconnect', () => cluster.close(tickets));
