const { median } = require('./measure');
const { format, formatRatio, judge } = require('./report');

const MARGIN = 20;
const PANEL = 420;
const GAP = 30;
const LABEL = 190;
const BAR = 155;
const ROW = 20;
const HEADING = 44;

const STYLE = `text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 14px; font-weight: 600 } .note { fill: #59636e } .page { fill: #fff }
.peer rect { fill: #afb8c1 } .ours rect { fill: #0969da } .ours text { font-weight: 600 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 } .page { fill: #0d1117 }
  .peer rect { fill: #59636e } .ours rect { fill: #4493f8 }
}`;

const escape = words => words.replace(/[&<>]/g, character => `&#${character.charCodeAt(0)};`);
const text = (x, y, words, attributes = '') => `<text x="${x}" y="${y}" ${attributes}>${escape(words)}</text>`;

/** One case as bars from zero, best first. */
function panel({ spec, result }) {
  const [subject] = Object.keys(spec.contenders);
  const bars = Object.entries(result.samples)
    .map(([name, figures]) => ({ name, value: median(figures.value) }))
    .sort((a, b) => (spec.better === 'lower' ? a.value - b.value : b.value - a.value));
  const longest = Math.max(...bars.map(bar => bar.value));
  const { comparison } = judge(spec, result);
  const unit = spec.better === 'lower' ? `${spec.unit}, lower is better` : spec.unit;
  const note = comparison ? `${unit}; ${formatRatio(comparison.ratio)} ${comparison.peer}` : unit;
  const rows = bars.map(({ name, value }, index) => {
    const width = Math.max(1, Math.round((value / longest) * BAR));
    return [
      `<g class="${name === subject ? 'ours' : 'peer'}" transform="translate(0 ${HEADING + index * ROW})">`,
      text(0, 11, name),
      `<rect x="${LABEL}" width="${width}" height="14" rx="2"/>`,
      text(LABEL + width + 6, 11, format(value)),
      '</g>',
    ].join('');
  });
  const parts = [text(0, 14, spec.title, 'class="title"'), text(0, 32, note, 'class="note"'), ...rows];
  return { svg: parts.join('\n'), height: HEADING + bars.length * ROW + MARGIN };
}

/** An SVG with a panel for each case, two to a row. */
function drawChart(cases) {
  const panels = cases.map(panel);
  const parts = [];
  let y = MARGIN;
  for (let i = 0; i < panels.length; i += 2) {
    const row = panels.slice(i, i + 2);
    for (const [column, { svg }] of row.entries()) {
      parts.push(`<g transform="translate(${MARGIN + column * (PANEL + GAP)} ${y})">\n${svg}\n</g>`);
    }
    y += Math.max(...row.map(each => each.height));
  }
  for (const machine of new Set(cases.map(({ result }) => result.machine))) {
    parts.push(text(MARGIN, y + 6, `Medians on ${machine}`, 'class="note"'));
    y += ROW;
  }
  const size = `width="${2 * (MARGIN + PANEL) + GAP}" height="${y + 6}"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size} viewBox="0 0 ${2 * (MARGIN + PANEL) + GAP} ${y + 6}" role="img">
<title>cluster-baton beside its peers</title>
<style>${STYLE}</style>
<rect class="page" ${size} rx="6"/>
${parts.join('\n')}
</svg>
`;
}

module.exports = { drawChart };
