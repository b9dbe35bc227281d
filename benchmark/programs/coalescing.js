// A process that makes equal calls to a real method, which answers only when released.
const assert = require('node:assert');
const cluster = require('cluster-baton');
const { clusterOptions } = require('./upstream');

class Config {
  #held = [];

  async load(key) {
    await new Promise(resolve => this.#held.push(resolve));
    return { key };
  }

  async ping() {}

  /** Resolves to the number of upstream calls that were held. */
  async release() {
    return this.#held.splice(0).map(resolve => resolve()).length;
  }
}

let client;
let answers;

exports.join = async (port, coalesce) => {
  client = cluster(Config, clusterOptions({ port })).delegate('load', 'invoke', { coalesce }).create();
  await client.ready();
};

exports.start = count => {
  answers = Promise.all(Array.from({ length: count }, () => client.load('feature-flags')));
  // Calls start in order, so this answer shows that the leader has them all.
  return client.ping();
};

exports.release = () => client.release();

exports.check = async () => {
  for (const answer of await answers) assert.equal(answer.key, 'feature-flags');
};
