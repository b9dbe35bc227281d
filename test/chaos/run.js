// npm run chaos -- [--seed N] [--faults N] [--seconds N]
const { randomInt } = require('node:crypto');
const { parseArgs } = require('node:util');
const { chaos } = require('./chaos');

const DEFAULTS = { seed: randomInt(2 ** 32), faults: 1000, seconds: 300 };
const MOST_PROBLEMS_SHOWN = 50;

function readOptions() {
  const options = Object.fromEntries(Object.keys(DEFAULTS).map(name => [name, { type: 'string' }]));
  const given = Object.entries(parseArgs({ options }).values).map(([name, text]) => {
    if (!/^\d+$/.test(text)) throw new Error(`--${name} must be a whole number, not ${JSON.stringify(text)}`);
    return [name, Number(text)];
  });
  return { ...DEFAULTS, ...Object.fromEntries(given) };
}

async function main() {
  const options = readOptions();
  console.log(`seed ${options.seed}: up to ${options.faults} faults in up to ${options.seconds} s`);
  const { faultCount, faults, processes, leaders, calls, failures, problems } = await chaos(options);
  const list = counts =>
    Object.entries(counts)
      .map(([name, count]) => `${count} ${name}`)
      .join(', ') || 'none';
  console.log(`${faultCount} faults in ${process.uptime().toFixed(0)} s: ${list(faults)}`);
  console.log(`${processes} processes, ${leaders} real clients in turn, ${calls} calls traced`);
  console.log(`failures reported to callers: ${list(failures)}`);
  for (const problem of problems.slice(0, MOST_PROBLEMS_SHOWN)) console.log(`PROBLEM ${problem}`);
  console.log(`${problems.length} problems`);
  if (problems.length > 0) process.exitCode = 1;
}

main().catch(error => {
  console.error(error.message);
  process.exitCode = 2;
});
