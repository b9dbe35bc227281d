const childProcess = require('node:child_process');
const path = require('node:path');

/**
 * Loads `file` in a new process. Resolves to an object with an async stand-in for each function that the file exports,
 * plus `child`, `pid` and `kill(signal)`. `defer` is given the step that ends the process.
 */
async function fork(file, options, defer) {
  const child = childProcess.fork(path.join(__dirname, 'child.js'), [file], {
    serialization: 'advanced',
    ...options,
    execArgv: [...new Set([...process.execArgv, '--expose-gc']), ...(options.execArgv ?? [])],
  });
  const pending = new Map();
  const answer = id => new Promise((resolve, reject) => pending.set(id, { resolve, reject }));
  const failAll = error => pending.forEach(({ reject }) => reject(error));
  const exited = new Promise(resolve => child.on('exit', (code, signal) => resolve(signal ?? code)));
  void exited.then(reason => failAll(new Error(`${path.basename(file)} (pid ${child.pid}) exited: ${reason}`)));
  child.on('error', failAll);
  child.on('message', message => {
    if (Array.isArray(message)) return;
    const { id, value, error } = message;
    const { resolve, reject } = pending.get(id);
    pending.delete(id);
    if (error) reject(new Error(error));
    else resolve(value);
  });

  const remote = {
    child,
    pid: child.pid,
    async kill(signal = 'SIGKILL') {
      child.kill(signal);
      if (signal === 'SIGKILL') await exited;
    },
  };
  // Hanging up lets the process write its profile; one that is paused or stuck is killed.
  defer(async () => {
    if (child.connected) child.disconnect();
    const timer = setTimeout(() => child.kill('SIGKILL'), 2000);
    await exited;
    clearTimeout(timer);
  });

  let lastId = 0;
  for (const name of await answer(0)) {
    remote[name] = (...args) => {
      child.send({ id: ++lastId, name, args });
      return answer(lastId);
    };
  }
  return remote;
}

module.exports = { fork };
