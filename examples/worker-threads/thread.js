const { parentPort, threadId } = require('node:worker_threads');
const cluster = require('cluster-baton');

/** Stands for something too large or too slow to have once per thread. */
class Dictionary {
  #cache = new Map();

  async lookUp(word) {
    if (!this.#cache.has(word)) this.#cache.set(word, word.length);
    return this.#cache.get(word);
  }

  async statistics() {
    return { leader: threadId, misses: this.#cache.size };
  }
}

// Threads meet as processes do. `idempotent` sends a call again if the leading thread ends under it.
const dictionary = cluster(Dictionary)
  .delegate('lookUp', 'invoke', { idempotent: true })
  .delegate('statistics', 'invoke', { idempotent: true })
  .create();

parentPort.on('message', async request => {
  if (request === 'close') {
    await cluster.close(dictionary);
    parentPort.close();
    return;
  }
  const lengths = await Promise.all(request.map(word => dictionary.lookUp(word)));
  parentPort.postMessage({ lengths, ...(await dictionary.statistics()) });
});
