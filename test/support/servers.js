const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { freePort } = require('./ports');

/** Where a program is on PATH (or in sbin, where Debian puts some servers), or undefined. */
function which(program, moreFolders = []) {
  const folders = [...process.env.PATH.split(path.delimiter), '/usr/sbin', ...moreFolders];
  return folders.map(folder => path.join(folder, program)).find(file => fs.existsSync(file));
}

/** Call from a mocha hook or test with its `this`: without the program it skips, and under CI it fails. */
function need(context, program, moreFolders) {
  const file = which(program, moreFolders);
  if (file) return file;
  if (process.env.CI) throw new Error(`${program} is not installed`);
  console.log(`    skipped: ${program} is not on PATH`);
  return context.skip();
}

/** Starts a server and resolves once its output matches `ready`. `start()` brings it back after `stop()`. */
async function startServer(file, args, ready, spawnOptions = {}) {
  const server = {
    child: undefined,
    start() {
      const child = (server.child = spawn(file, args, { stdio: ['ignore', 'pipe', 'pipe'], ...spawnOptions }));
      return new Promise((resolve, reject) => {
        let output = '';
        const read = chunk => {
          output = (output + chunk).slice(-8192);
          if (ready.test(output)) resolve();
        };
        child.stdout.on('data', read);
        child.stderr.on('data', read);
        child.on('error', reject).on('close', () => reject(new Error(`${file} exited:\n${output}`)));
      });
    },
    async stop(signal = 'SIGKILL') {
      const { child } = server;
      if (child.exitCode !== null || child.signalCode !== null) return;
      child.kill(signal);
      await once(child, 'exit');
    },
  };
  await server.start();
  return server;
}

/** A redis-server with a folder of its own, which `close()` removes. Later `settings` override earlier ones. */
async function startRedis(settings = []) {
  const port = await freePort();
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), 'baton-redis-'));
  const args = ['--port', `${port}`, '--bind', '127.0.0.1', '--dir', dir, '--save', '', ...settings];
  const server = await startServer(which('redis-server'), args, /Ready to accept connections/i);
  const close = () => server.stop().then(() => fs.rmSync(dir, { recursive: true, force: true }));
  return Object.assign(server, { port, dir, url: `redis://127.0.0.1:${port}`, close });
}

async function startNats(settings = []) {
  const port = await freePort();
  const server = await startServer(which('nats-server'), ['-a', '127.0.0.1', '-p', `${port}`, ...settings], /is ready/);
  return Object.assign(server, { port, url: `nats://127.0.0.1:${port}`, close: () => server.stop() });
}

module.exports = { which, need, startServer, startRedis, startNats };
