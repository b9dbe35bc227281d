// A node:cluster primary with workers that all publish and all subscribe. ipc-pubsub's mpm: needs this layout.
const cluster = require('node:cluster');
const { once } = require('node:events');

const WORKERS = 4;
let workers;

/** Both libraries put other messages on this channel, or may. */
const ask = (worker, verb, ...args) =>
  new Promise((resolve, reject) => {
    const onMessage = message => {
      if (message.answers !== verb) return;
      worker.off('message', onMessage);
      if (message.error) reject(new Error(message.error));
      else resolve(message.value);
    };
    worker.on('message', onMessage).send({ verb, args });
  });

exports.open = async (library, url, options, textBytes) => {
  cluster.setupPrimary({
    exec: require.resolve('./bus_worker'),
    args: [],
    execArgv: [...process.execArgv, '--no-deprecation'],
  });
  cluster.on('exit', (_, code) => code && process.exit(code));
  workers = Array.from({ length: WORKERS }, () => cluster.fork());
  await Promise.all(workers.map(worker => once(worker, 'message')));
  if (library === 'ipc-pubsub' && url.startsWith('mpm:')) await new (require('ipc-pubsub'))(url).open();
  for (const [me, worker] of workers.entries())
    await ask(worker, 'open', library, url, options, textBytes, me, WORKERS);
};

exports.round = async seconds => {
  await Promise.all(workers.map(worker => ask(worker, 'reset')));
  const start = performance.now();
  const counts = await Promise.all(workers.map(worker => ask(worker, 'round', seconds)));
  return (counts.reduce((sum, count) => sum + count) * 1000) / (performance.now() - start);
};

exports.close = () =>
  Promise.all(workers.map(worker => (worker.send({ verb: 'exit', args: [] }), once(worker, 'exit'))));
