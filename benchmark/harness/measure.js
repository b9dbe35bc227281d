// Timing loops for the programs that contenders fork.
const fs = require('node:fs');

/** The value below which a `fraction` of `values` lies. */
function percentile(values, fraction) {
  const sorted = Float64Array.from(values).sort();
  const position = (sorted.length - 1) * fraction;
  const below = sorted[Math.floor(position)];
  return below + (sorted[Math.ceil(position)] - below) * (position % 1);
}

const median = values => percentile(values, 0.5);

/**
 * Keeps `inFlight` calls of `operation(n)` running for `seconds`, or until `count` have started. `n` counts from
 * `first`, and `check(result, n)` throws on a wrong result. One call in 17 is timed, so that the clock costs little.
 */
async function throughput(operation, { seconds = Infinity, count = Infinity, inFlight = 1, first = 0, check }) {
  const latencies = [];
  const start = performance.now();
  const deadline = start + seconds * 1000;
  let started = 0;
  let now = start;
  async function lane() {
    while (now < deadline && started < count) {
      const n = first + started;
      // Calls that are slow enough are all timed.
      const timed = started++ % 17 === 0 || started < 64;
      const before = timed ? performance.now() : 0;
      const result = await operation(n);
      if (timed) latencies.push((now = performance.now()) - before);
      check?.(result, n);
    }
  }
  await Promise.all(Array.from({ length: inFlight }, lane));
  const value = (started * 1000) / (performance.now() - start);
  return { value, 'p50 ms': percentile(latencies, 0.5), 'p99 ms': percentile(latencies, 0.99) };
}

const MIB = 1024 * 1024;

/** The most that this process has had resident, in MiB. */
function peakMemory() {
  if (process.platform !== 'linux') return process.resourceUsage().maxRSS / 1024;
  // On Linux, maxRSS starts at the size of the parent process.
  return /VmHWM:\s*(\d+)/.exec(fs.readFileSync('/proc/self/status', 'utf8'))[1] / 1024;
}

/** Heap and Buffers that survive a collection, in MiB. */
async function liveMemory() {
  // Buffers are freed a turn after the collection that finds them dead.
  for (let pass = 0; pass < 3; pass++) {
    global.gc();
    await new Promise(resolve => setTimeout(resolve, 10));
  }
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return (heapUsed + arrayBuffers) / MIB;
}

/** Milliseconds on a monotonic clock that all processes of the host share. */
const clock = () => Number(process.hrtime.bigint()) / 1e6;

module.exports = { clock, liveMemory, median, peakMemory, percentile, throughput };
