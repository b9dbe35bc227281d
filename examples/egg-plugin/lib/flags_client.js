const { APIClientBase } = require('cluster-baton');
const FlagsConnection = require('./flags_connection');

/** `app.flags`. Every process has one, so this is the place for a local cache. */
module.exports = class FlagsClient extends APIClientBase {
  #current = new Map();

  constructor(options) {
    super({ ...options, initMethod: '_init' });
  }

  get DataClient() {
    return FlagsConnection;
  }

  get clusterOptions() {
    return { name: `flags@${this.options.url}` };
  }

  /** Ready once every followed flag has its first value. */
  async _init() {
    await this._client.ready();
    await Promise.all(this.options.follow.map(name => this.#follow(name)));
  }

  #follow(name) {
    return new Promise(resolve => {
      this._client.subscribe({ name }, value => {
        this.#current.set(name, value);
        resolve();
      });
    });
  }

  /** The last known value of a followed flag. It stays readable while the agent restarts. */
  current(name) {
    return this.#current.get(name);
  }

  set(name, value) {
    return this._client.set(name, value);
  }
};
