const fs = require('node:fs');
const path = require('node:path');
const { parseArgs } = require('node:util');
const { publish, save } = require('./harness/figures');
const { judge, printCase } = require('./harness/report');
const { runCase } = require('./harness/rounds');

const USAGE = `Usage: node benchmark/run.js [suite[:case]...] [options]

  --quick         one short round: shows that a case works; a miss does not change the exit code
  --rounds N      rounds for each contender (default 5, unless the case sets its own)
  --only a,b      only the contenders whose names contain one of these words
  --save          store the results, then regenerate docs/figures.md and docs/chart.svg
  --render        regenerate those two files from the stored results, and run nothing
  --list          list the cases

Exit code: 0 done, 1 a must-reach was missed, 2 bad usage or a case failed.`;

const SUITES = path.join(__dirname, 'suites');
const suiteNames = fs
  .readdirSync(SUITES)
  .filter(file => file.endsWith('.js'))
  .map(file => path.basename(file, '.js'));
const loadSuite = name => ({ name, ...require(path.join(SUITES, name)) });

function select(selector) {
  const [name, id] = selector.split(':');
  if (!suiteNames.includes(name)) throw new Error(`no suite "${name}"; there are: ${suiteNames.join(', ')}`);
  const suite = loadSuite(name);
  const ids = Object.keys(suite.cases);
  if (id && !ids.includes(id)) throw new Error(`no case "${id}" in ${name}; there are: ${ids.join(', ')}`);
  return (id ? [id] : ids).map(each => ({ suite, id: each, spec: suite.cases[each] }));
}

function readOptions() {
  const flag = { type: 'boolean' };
  const text = { type: 'string' };
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: { quick: flag, save: flag, render: flag, list: flag, help: flag, rounds: text, only: text },
  });
  if (values.rounds !== undefined && !/^[1-9]\d*$/.test(values.rounds)) {
    throw new Error(`--rounds takes a positive whole number, not "${String(values.rounds)}"`);
  }
  if (values.save && (values.quick || values.only)) {
    throw new Error('--save stores only full runs: leave out --quick and --only');
  }
  return {
    ...values,
    rounds: values.rounds && Number(values.rounds),
    only: values.only?.split(',').map(word => word.trim().toLowerCase()),
    cases: (positionals.length > 0 ? positionals : suiteNames).flatMap(select),
  };
}

async function main() {
  const options = readOptions();
  if (options.help) return console.log(USAGE);
  if (options.render) return publish(suiteNames.map(loadSuite));
  const missed = [];
  const failed = [];
  for (const { suite, id, spec } of options.cases) {
    const label = `${suite.name}:${id}`;
    console.log(`${label}  ${spec.title}`);
    if (options.list) continue;
    try {
      const result = await runCase(spec, options);
      printCase(spec, result);
      if (judge(spec, result).missed) missed.push(label);
      if (options.save) await save(suite.name, id, result);
    } catch (error) {
      failed.push(label);
      console.error(error, '\n');
    }
  }
  if (options.save) await publish(suiteNames.map(loadSuite));
  if (missed.length > 0 && !options.quick) {
    console.error(`Below the must-reach: ${missed.join(', ')}`);
    process.exitCode = 1;
  }
  if (failed.length > 0) throw new Error(`failed: ${failed.join(', ')}`);
}

main().catch(error => {
  console.error(`benchmark: ${error.message}`);
  process.exitCode = 2;
});
