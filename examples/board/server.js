// A shared board on three workers: node examples/board/server.js, then open the link in two windows and kill the leader.
const cluster = require('node:cluster');
const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const os = require('node:os');
const path = require('node:path');
const fs = require('node:fs');
const { buildSync } = require('esbuild');

const WORKERS = 3;

async function main() {
  const { PORT = 3000, DATA_DIR } = process.env;
  const data = DATA_DIR ?? fs.mkdtempSync(path.join(os.tmpdir(), 'baton-board-'));
  if (!DATA_DIR) process.on('exit', () => fs.rmSync(data, { recursive: true, force: true }));
  const [script] = buildSync({
    entryPoints: [path.join(__dirname, 'page.js')],
    bundle: true,
    write: false,
  }).outputFiles;
  const settings = { port: Number(PORT), data, key: randomBytes(18).toString('base64url'), script: script.text };

  let isStopping = false;
  function stop() {
    isStopping = true;
    for (const worker of Object.values(cluster.workers)) worker.process.kill('SIGTERM');
  }
  function start() {
    const worker = cluster.fork();
    worker.once('message', () => worker.send(settings));
    worker.once('exit', (code, signal) => {
      if (isStopping) return;
      if (signal || code === 0) return void start();
      process.exitCode = code;
      stop();
    });
    return worker;
  }
  process.on('SIGINT', stop).on('SIGTERM', stop);

  cluster.setupPrimary({ exec: path.join(__dirname, 'worker.js') });
  const [[{ port }]] = await Promise.all(Array.from({ length: WORKERS }, () => once(start(), 'listening')));
  console.log(`Open http://127.0.0.1:${port}/#${settings.key}`);
}

void main();
