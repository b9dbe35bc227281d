const { setTimeout: sleep } = require('node:timers/promises');

/** Resolves to the first truthy result of `check`, for a state that has no event to wait on. */
async function until(check, what = String(check), ms = 20000) {
  const deadline = performance.now() + ms;
  for (;;) {
    const result = await check();
    if (result) return result;
    if (performance.now() > deadline) throw new Error(`gave up waiting for ${what}`);
    await sleep(5);
  }
}

module.exports = { until };
