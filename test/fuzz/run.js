// npm run fuzz -- [--seconds 60] [--seed N]
const { parseArgs } = require('node:util');
const fc = require('fast-check');
const properties = Object.entries(require('./properties'));

async function main() {
  const { values } = parseArgs({ options: { seconds: { type: 'string', default: '60' }, seed: { type: 'string' } } });
  const seed = Number(values.seed ?? Date.now() % 2 ** 31);
  const share = (Number(values.seconds) * 1000) / properties.length;
  console.log(`seed ${seed}`);
  for (const [name, property] of properties) {
    let cases = 0;
    for (const end = performance.now() + share; performance.now() < end; cases += 200) {
      await fc.assert(property, { seed: seed + cases, numRuns: 200 });
    }
    console.log(`${String(cases).padStart(9)} cases passed: ${name}`);
  }
}

main().catch(error => {
  console.error(error);
  process.exitCode = 1;
});
