const { once } = require('node:events');
const http = require('node:http');
const readline = require('node:readline');
const { setTimeout: sleep } = require('node:timers/promises');
const Base = require('sdk-base');

/**
 * The real client, built only in the agent. `GET /flags` stays open and sends all flags as one line of JSON, at once
 * and after each change. `PUT /flags/NAME` sets one.
 */
module.exports = class FlagsConnection extends Base {
  #flags = new Map();
  #closing = new AbortController();

  constructor(options) {
    // `options` are FlagsClient's, and its `initMethod` is not for this class.
    super({ url: options.url });
    void this.#stayConnected(new URL('/flags', options.url), this.#closing.signal);
  }

  async #stayConnected(url, signal) {
    while (!signal.aborted) {
      try {
        const [response] = await once(http.get(url, { signal }), 'response');
        for await (const line of readline.createInterface({ input: response })) this.#update(JSON.parse(line));
      } catch (error) {
        if (!signal.aborted) this.emit('error', error);
      }
      await sleep(1000, undefined, { ref: false });
    }
  }

  #update(flags) {
    const before = this.#flags;
    this.#flags = new Map(Object.entries(flags));
    for (const name of new Set([...before.keys(), ...this.#flags.keys()])) {
      if (before.get(name) !== this.#flags.get(name)) this.emit(`flag:${name}`, this.#flags.get(name));
    }
    this.ready(true);
  }

  subscribe({ name }, listener) {
    this.on(`flag:${name}`, listener);
    listener(this.#flags.get(name));
  }

  unSubscribe({ name }, listener) {
    this.off(`flag:${name}`, listener);
  }

  async set(name, value) {
    const url = new URL(`/flags/${encodeURIComponent(name)}`, this.options.url);
    const response = await fetch(url, { method: 'PUT', body: JSON.stringify(value) });
    if (!response.ok) throw new Error(`the flag server answered ${response.status} for ${name}`);
  }

  close() {
    this.#closing.abort();
  }
};
