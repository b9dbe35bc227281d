// Child programs that a test can talk to. The program calls `serve(scope)`, and may `tell(name, value)` at any time:
//
//   const child = new Child(program, { env });
//   await child.run((scope, key) => scope.client.get(key), 'k');
//   await child.heard('push', value => value === 1);
//   await child.kill();
const { fork } = require('node:child_process');
const { once } = require('node:events');
const v8 = require('node:v8');
const vm = require('node:vm');
const { until } = require('./until');

/** An error's fields as plain data: the IPC channel would drop `code` and the rest. */
function fieldsOf(error) {
  if (!(error instanceof Error)) return { message: String(error) };
  const { name, message, stack, cause } = error;
  return Object.assign({ name, message, stack }, error, cause === undefined ? {} : { cause: fieldsOf(cause) });
}

class Child {
  /** Its standard output and error. */
  output = '';
  #process;
  #told = new Map();
  #pending = new Map();
  #lastId = 0;

  /** `env` adds to this process's. Other options go to `fork`. */
  constructor(program, { args = [], env, ...options } = {}) {
    const defaults = { serialization: 'advanced', silent: true, execArgv: [] };
    const child = (this.#process = fork(program, args, { ...defaults, ...options, env: { ...process.env, ...env } }));
    this.pid = child.pid;
    for (const stream of [child.stdout, child.stderr]) stream.on('data', text => (this.output += text));
    child.on('message', ({ id, name, value, error }) => {
      if (name !== undefined) return this.told(name).push(value);
      if (error) this.#pending.get(id).reject(Object.assign(new Error(), error));
      else this.#pending.get(id).resolve(value);
      this.#pending.delete(id);
    });
    /** Resolves to the exit code, or the signal's name. */
    this.exited = once(child, 'close').then(([code, signal]) => {
      this.status = code ?? signal;
      for (const { reject } of this.#pending.values()) reject(this.#goneError());
      return this.status;
    });
  }

  /** Runs `work(scope, ...args)` in the child. It is sent as text, so it sees none of the test's variables. */
  run(work, ...args) {
    return new Promise((resolve, reject) => {
      if (this.status !== undefined) throw this.#goneError();
      this.#pending.set(++this.#lastId, { resolve, reject });
      // A failed send means that it is exiting, which rejects the promise.
      this.#process.send({ id: this.#lastId, source: String(work), args }, () => {});
    });
  }

  /** The values told under `name` so far. */
  told(name) {
    if (!this.#told.has(name)) this.#told.set(name, []);
    return this.#told.get(name);
  }

  /** The first value told under `name` that `matches`, past or future. */
  async heard(name, matches = () => true) {
    const find = () => {
      const index = this.told(name).findIndex(matches);
      if (index < 0 && this.status !== undefined) throw this.#goneError();
      return index >= 0 && [this.told(name)[index]];
    };
    return (await until(find, `${name} from pid ${this.pid}, where ${String(matches)}`))[0];
  }

  pause() {
    this.#process.kill('SIGSTOP');
  }

  resume() {
    this.#process.kill('SIGCONT');
  }

  /** SIGKILL. Safe to repeat. */
  async kill() {
    if (process.env.NODE_V8_COVERAGE && this.status === undefined) {
      // Coverage is otherwise written at exit only. A paused or busy child loses it.
      this.#process.send({ takeCoverage: true }, () => {});
      await until(() => this.told('coverage').length > 0, 'coverage', 500).catch(() => {});
    }
    this.#process.kill('SIGKILL');
    return this.exited;
  }

  /** Lets it exit by itself, which it does only if it has no handle left. Resolves to its exit code. */
  async finish() {
    await this.run(() => {
      process.channel.unref();
    });
    await until(() => this.status !== undefined, `pid ${this.pid} to exit by itself`, 5000);
    return this.status;
  }

  #goneError() {
    return new Error(`pid ${this.pid} has exited with ${this.status}\n${this.output}`);
  }
}

/** In the child: reports something to the test. */
function tell(name, value) {
  process.send({ name, value });
}

/** In the child: answers `run`, and exits if the test's process dies. */
function serve(scope) {
  process.on('disconnect', () => process.exit(1));
  process.on('message', async ({ id, source, args, takeCoverage }) => {
    if (takeCoverage) return tell('coverage', v8.takeCoverage());
    try {
      process.send({ id, value: await vm.runInThisContext(`(${source})`)(scope, ...args) });
    } catch (error) {
      process.send({ id, error: fieldsOf(error) });
    }
  });
}

module.exports = { Child, fieldsOf, serve, tell };
