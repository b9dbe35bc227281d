// Three threads share one cache, so each word is looked up once. When the leading thread ends, another takes over.
//   node examples/worker-threads/index.js
const { once } = require('node:events');
const path = require('node:path');
const { Worker } = require('node:worker_threads');

async function ask(thread, request) {
  thread.postMessage(request);
  const [answer] = await once(thread, 'message');
  return answer;
}

/** Has every thread look up the same words, and returns the thread that answered them. */
async function lookUp(threads) {
  const answers = await Promise.all(threads.map(thread => ask(thread, ['baton', 'relay', 'anchor'])));
  threads.forEach((thread, i) => {
    const { lengths, leader, misses } = answers[i];
    console.log(`thread ${thread.threadId} got ${lengths.join(', ')} from thread ${leader}, after ${misses} misses`);
  });
  return threads.find(thread => thread.threadId === answers[0].leader);
}

async function main() {
  const threads = Array.from({ length: 3 }, () => new Worker(path.join(__dirname, 'thread.js')));
  const leader = await lookUp(threads);

  console.log(`terminating thread ${leader.threadId}`);
  await leader.terminate();
  const survivors = threads.filter(thread => thread !== leader);
  await lookUp(survivors);

  for (const thread of survivors) thread.postMessage('close');
}

void main();
