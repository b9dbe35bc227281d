const fs = require('node:fs');
const path = require('node:path');
const { drawChart } = require('./chart');
const { formatRatio, judge, tabulate } = require('./report');

const FORMAT = 1;
const RESULTS = path.join(__dirname, '../results');
const DOCS = path.join(__dirname, '../../docs');

async function write(filepath, text) {
  const prettier = require('prettier');
  const options = { ...(await prettier.resolveConfig(filepath)), filepath };
  fs.mkdirSync(path.dirname(filepath), { recursive: true });
  fs.writeFileSync(filepath, await prettier.format(text, options));
}

function storedCases(suiteName) {
  const file = path.join(RESULTS, `${suiteName}.json`);
  if (!fs.existsSync(file)) return {};
  const { format, cases } = JSON.parse(fs.readFileSync(file, 'utf8'));
  if (format !== FORMAT) throw new Error(`${file} has format ${format}, not ${FORMAT}: delete it and run with --save`);
  return cases;
}

/** Replaces one case's stored result, and keeps the suite's others. */
function save(suiteName, id, result) {
  const cases = { ...storedCases(suiteName), [id]: result };
  return write(path.join(RESULTS, `${suiteName}.json`), JSON.stringify({ format: FORMAT, cases }));
}

function table([headings, ...rows], textColumns = 1) {
  const rule = headings.map((_, column) => (column < textColumns ? '---' : '--:'));
  return [headings, rule, ...rows].map(row => `| ${row.join(' | ')} |`).join('\n');
}

function summary(cases) {
  const rows = cases.flatMap(({ spec, result }) => {
    const { comparison, missed } = judge(spec, result);
    if (!comparison) return [];
    const must = spec.must ? `${spec.must}x${comparison.ratio < spec.must ? ' (missed)' : ''}` : '';
    const title = missed ? `**${spec.title}**` : spec.title;
    return [[title, comparison.peer, formatRatio(comparison.ratio), must, spec.goal ? `${spec.goal}x` : '']];
  });
  return rows.length > 1 && table([['Case', 'Compared with', 'Ratio', 'Must reach', 'Goal'], ...rows], 2);
}

function suiteSection({ name, title, about, measured }) {
  const machines = new Set(measured.map(({ result }) => result.machine));
  const details = measured.flatMap(({ id, spec, result }) => [
    `### ${spec.title}`,
    spec.method,
    table(tabulate(spec, result)),
    judge(spec, result).verdicts.join(' '),
    `\`npm run bench -- ${name}:${id} --rounds ${result.rounds}\`${machines.size > 1 ? ` on ${result.machine}` : ''}`,
  ]);
  const machine = machines.size === 1 && `Measured on ${[...machines][0]}.`;
  return [`## ${title}`, about, machine, summary(measured), ...details];
}

const INTRODUCTION = `# Figures

\`npm run bench -- --save\` measures everything on this page and rewrites it.

Each contender runs in its own processes on one host. After a warm-up, the contenders of a case take turns, one round each,
and their answers are checked. A figure is the median of the rounds, and "range" is the lowest and the highest round. A ratio
compares the medians of the first row and of its best peer: above 1x, the first row is better. Compare figures only within a
table. [The benchmark's README](../benchmark/README.md) has the options.`;

/** Rewrites docs/figures.md and docs/chart.svg from every stored result. */
async function publish(allSuites) {
  const suites = allSuites
    .map(suite => {
      const stored = storedCases(suite.name);
      const ids = Object.keys(suite.cases).filter(id => stored[id]);
      return { ...suite, measured: ids.map(id => ({ id, spec: suite.cases[id], result: stored[id] })) };
    })
    .filter(suite => suite.measured.length > 0)
    .sort((a, b) => (a.order ?? 100) - (b.order ?? 100));
  const charted = suites.flatMap(suite => suite.measured).filter(({ spec }) => spec.chart);
  const chart = charted.length > 0 && '![cluster-baton beside its peers](chart.svg)';
  const blocks = [INTRODUCTION, chart, ...suites.flatMap(suiteSection)];
  await write(path.join(DOCS, 'figures.md'), blocks.filter(Boolean).join('\n\n'));
  if (chart) fs.writeFileSync(path.join(DOCS, 'chart.svg'), drawChart(charted));
}

module.exports = { publish, save };
