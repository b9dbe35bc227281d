const { median } = require('./measure');

const digits = new Intl.NumberFormat('en-US', { maximumSignificantDigits: 3 });
const format = number => digits.format(number);
const formatRatio = ratio => `${ratio < 100 ? ratio.toFixed(2) : format(ratio)}x`;

/** The subject (the first contender) against its best peer. Above 1 is better, whichever way the unit runs. */
function compare(spec, samples) {
  const [subject, ...others] = Object.keys(spec.contenders);
  const peers = spec.against ?? others;
  if (!samples[subject]) return undefined;
  const ours = median(samples[subject].value);
  const ratios = peers
    .filter(peer => samples[peer])
    .map(peer => {
      const theirs = median(samples[peer].value);
      return { peer, ratio: spec.better === 'lower' ? theirs / ours : ours / theirs };
    });
  return ratios.sort((a, b) => a.ratio - b.ratio)[0];
}

/** A case's comparison, one sentence for it and for each limit, and whether a must-reach or a limit is missed. */
function judge(spec, { samples }) {
  const verdicts = [];
  let missed = false;
  const comparison = compare(spec, samples);
  if (comparison) {
    const { peer, ratio } = comparison;
    let text = `${formatRatio(ratio)} ${peer}.`;
    if (spec.must) text += ` Must reach ${spec.must}x: ${ratio >= spec.must ? 'met' : 'MISSED'}.`;
    if (spec.goal) text += ` Goal ${spec.goal}x: ${ratio >= spec.goal ? 'met' : 'not reached'}.`;
    verdicts.push(text);
    missed = ratio < spec.must;
  }
  const ours = samples[Object.keys(spec.contenders)[0]];
  for (const [key, limit] of Object.entries(ours ? (spec.limits ?? {}) : {})) {
    const worst = Math.max(...ours[key]);
    const name = key === 'value' ? spec.unit : key;
    verdicts.push(`Worst round: ${format(worst)} (${name}). Limit ${limit}: ${worst <= limit ? 'met' : 'MISSED'}.`);
    missed ||= worst > limit;
  }
  return { comparison, verdicts, missed };
}

/** Rows of text: the headings, then each contender's medians. */
function tabulate(spec, { samples }) {
  const extras = [...new Set(Object.values(samples).flatMap(Object.keys))].filter(key => key !== 'value');
  const rows = Object.entries(samples).map(([name, figures]) => [
    name,
    format(median(figures.value)),
    `${format(Math.min(...figures.value))} to ${format(Math.max(...figures.value))}`,
    ...extras.map(key => (figures[key] ? format(median(figures[key])) : '')),
  ]);
  return [['', spec.unit, 'range', ...extras], ...rows];
}

function printCase(spec, result) {
  const rows = tabulate(spec, result);
  const widths = rows[0].map((_, column) => Math.max(...rows.map(row => row[column].length)));
  const pad = (cell, column) => (column === 0 ? cell.padEnd(widths[0]) : cell.padStart(widths[column]));
  const lines = [...rows.map(row => row.map(pad).join('   ')), ...judge(spec, result).verdicts];
  console.log(lines.map(line => `  ${line}\n`).join(''));
}

module.exports = { format, formatRatio, judge, printCase, tabulate };
