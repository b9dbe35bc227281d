// Every PM2 worker serves HTTP. One of them writes the order book, and one runs the periodic job.
const { once } = require('node:events');
const fs = require('node:fs');
const http = require('node:http');
const { setInterval: every } = require('node:timers/promises');
const cluster = require('cluster-baton');

const { PORT = 3000, DATA_DIR = '.', REPORT_EVERY_MS = 5000 } = process.env;
const report = line => fs.appendFileSync(`${DATA_DIR}/jobs.log`, `${line} in ${process.pid}\n`);

/** Numbers orders without gaps, which is right only while the file has a single writer. */
class OrderBook {
  #file;
  #count;

  constructor(path) {
    this.#file = fs.openSync(path, 'a+');
    this.#count = fs.readFileSync(this.#file, 'utf8').split('\n').length - 1;
  }

  async add(url) {
    const order = { number: this.#count + 1, url };
    fs.writeSync(this.#file, `${JSON.stringify(order)}\n`);
    return ++this.#count;
  }

  async count() {
    return this.#count;
  }

  close() {
    fs.closeSync(this.#file);
  }
}

const orders = cluster(OrderBook).create(`${DATA_DIR}/orders.log`);

// The signal fires when this worker gives up the job. The next worker starts it once this function has returned.
const job = cluster.whileLeader('order-report', async signal => {
  report('job started');
  try {
    for await (const _ of every(Number(REPORT_EVERY_MS), undefined, { signal })) {
      report(`job counted ${await orders.count()} orders`);
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    report('job stopped');
  }
});

const server = http.createServer(async (request, response) => {
  try {
    response.end(JSON.stringify({ number: await orders.add(request.url), worker: process.pid }));
  } catch (error) {
    response.writeHead(503).end(error.message);
  }
});

// PM2 stops a worker with SIGINT. Finish what uses the order book, and then hand the book over.
process.once('SIGINT', async () => {
  await Promise.all([once(server.close(), 'close'), job.close()]);
  await cluster.close(orders);
  process.exit(0);
});

void orders.ready().then(() => server.listen(Number(PORT), '127.0.0.1', () => process.send?.('ready')));
