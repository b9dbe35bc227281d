// A child process whose functions the test calls over IPC.
const { fork } = require('node:child_process');
const { once } = require('node:events');
const { until } = require('../support/until');

/** In the child: answers calls to `commands`. A `close` command also lets go of the parent, so the child can exit. */
function serve(commands) {
  process.on('message', async ({ id, command, args }) => {
    const reply = await (async () => commands[command](...args))().then(
      result => ({ id, result }),
      error => ({ id, error: error.stack }),
    );
    process.send(reply, () => command === 'close' && process.disconnect());
  });
}

/** In the test: starts `file`, which calls `serve`. */
function puppet(file, args, options) {
  const child = fork(file, args.map(String), { execArgv: [], stdio: ['ignore', 'ignore', 'pipe', 'ipc'], ...options });
  const exited = once(child, 'close');
  let stderr = '';
  let lastId = 0;
  const hasExited = () => child.exitCode !== null || child.signalCode !== null;
  child.stderr.on('data', chunk => (stderr += chunk));
  const pending = new Map();
  child.on('message', reply => pending.get(reply.id)(reply));
  const died = exited.then(status => ({ error: `exited with ${status.join(' ')}\n${stderr}` }));

  return {
    pid: child.pid,
    async call(command, ...commandArgs) {
      const id = ++lastId;
      const answered = new Promise(resolve => pending.set(id, resolve));
      child.send({ id, command, args: commandArgs }, () => {});
      const { result, error } = await Promise.race([answered, died]);
      if (error) throw new Error(`${command} failed: ${error}`);
      return result;
    },
    /** Resolves to the exit code, which comes only once the child holds no more handles. */
    async close() {
      await this.call('close');
      await until(hasExited, 'the closed child to exit by itself');
      return child.exitCode;
    },
    async kill() {
      child.kill('SIGKILL');
      if (!hasExited()) await once(child, 'exit');
    },
  };
}

module.exports = { serve, puppet };
