// The real client that the benchmarks share, through cluster-baton or cluster-client.
const { EventEmitter } = require('node:events');
const { setTimeout: sleep } = require('node:timers/promises');

class Upstream extends EventEmitter {
  /** The real client, in the process that leads. */
  static current;

  #listeners = new Map();
  #received = 0;

  constructor() {
    super();
    Upstream.current = this;
  }

  async echo(value) {
    return value;
  }

  echoByCallback(value, callback) {
    callback(null, value);
  }

  *echoByGenerator(value) {
    return yield Promise.resolve(value);
  }

  async echoLater(value) {
    await sleep(2);
    return value;
  }

  async echoAfterWork(value) {
    const end = performance.now() + 0.02;
    while (performance.now() < end);
    return value;
  }

  async leaderPid() {
    return process.pid;
  }

  notify() {
    this.#received++;
  }

  publish() {
    this.#received++;
  }

  /** How many one-way calls and publications have arrived. */
  async received() {
    return this.#received;
  }

  subscribe({ topic, first }, listener) {
    this.#listeners.set(topic, listener);
    if (first !== undefined) listener(first);
  }

  unSubscribe({ topic }) {
    this.#listeners.delete(topic);
  }

  async subscriptions() {
    return this.#listeners.size;
  }

  push(topic, value) {
    this.#listeners.get(topic)(value);
  }
}

const logger = { info() {}, warn() {}, error() {} };

/** cluster-client needs seconds for its largest values, and the default of 3 s would fail those calls. */
const clusterOptions = options => ({ name: 'benchmark', logger, responseTimeout: 60000, ...options });

module.exports = { Upstream, clusterOptions };
