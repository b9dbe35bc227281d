// With BOARD_SCREENSHOTS set to a folder, this leaves a picture of each page there.
const assert = require('node:assert/strict');
const path = require('node:path');
const { scratch } = require('../support/install');
const { need, startServer } = require('../support/servers');
const { until } = require('../support/until');
const { cleanUp, defer } = require('./support');

const FLAGS = [
  '--disable-gpu',
  '--disable-quic',
  '--no-first-run',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
];
const MARKUP = '<img src=x onerror="document.title=1"> <b>bold?</b> &amp; Ελλάδα';

async function startBoard() {
  const env = { ...process.env, PORT: '0', DATA_DIR: scratch('board') };
  let link;
  // `startServer` only tests the output, so this also keeps what it finds.
  const ready = { test: output => (link = /Open (\S+)\n/.exec(output)?.[1]) };
  const server = await startServer(process.execPath, [path.join(__dirname, '../../examples/board/server.js')], ready, {
    env,
  });
  defer(() => server.stop('SIGTERM'));
  return link;
}

const cardsOf = page =>
  page.$$eval('li', cards =>
    cards.map(card => [
      card.dataset.column,
      card.querySelector('p').textContent,
      Number(card.querySelector('.votes').textContent),
    ]),
  );

describe('the shared board in Chromium', function () {
  this.timeout(60_000);
  afterEach(cleanUp);

  it('keeps two pages in step while one leader after another is killed', async function () {
    const executablePath = need(this, 'chromium');
    const launching = require('playwright-core').chromium.launch({ executablePath, args: FLAGS });
    defer(async () => (await launching).close());
    const [link, chromium] = await Promise.all([startBoard(), launching]);
    const context = await chromium.newContext({ viewport: { width: 1000, height: 560 } });
    const problems = [];
    const pages = [];
    for (const _ of ['kim', 'lee']) {
      const page = await context.newPage();
      page.sockets = 0;
      page.on('pageerror', error => problems.push(error)).on('websocket', () => page.sockets++);
      await page.goto(link);
      pages.push(page);
    }
    const [kim, lee] = pages;
    async function add(page, text) {
      await page.fill('#text', text);
      await page.press('#text', 'Enter');
    }
    async function expectCards(expected) {
      for (const page of pages) {
        await page.waitForSelector('#status[data-is=Saved]');
        await until(async () => JSON.stringify(await cardsOf(page)) === JSON.stringify(expected)).catch(() => {});
        assert.deepEqual(await cardsOf(page), expected);
      }
    }

    await add(kim, 'Survive a failover');
    await lee.waitForSelector('li');
    await add(lee, MARKUP);
    await kim.click('li:nth-child(2) .on');

    // Each page votes a hundred times a second, so that changes are in flight at every kill.
    for (const page of pages) {
      await page.evaluate(() => {
        window.votes = 0;
        window.voting = setInterval(() => (document.querySelector('.vote').click(), window.votes++), 10);
      });
    }
    const killed = [];
    const shown = async selector => (await kim.textContent(selector)).split(', ').map(Number);
    const isWhole = pids => pids.length === 3 && !pids.some(pid => killed.includes(pid));
    async function kill(pid) {
      assert.ok(pid > 1 && (await shown('#workers')).includes(pid));
      process.kill(pid, 'SIGKILL');
      killed.push(pid);
      await until(async () => isWhole(await shown('#workers')) && !killed.includes((await shown('#leader'))[0]));
    }
    const first = await shown('#workers');
    for (const _ of [1, 2, 3]) await kill((await shown('#leader'))[0]);
    // A page's own worker dies too, whether or not it came to lead.
    for (const pid of first) if (!killed.includes(pid)) await kill(pid);
    await until(() => pages.every(page => page.sockets > 1));
    let votes = 0;
    for (const page of pages) votes += await page.evaluate(() => (clearInterval(window.voting), window.votes));
    assert.ok(votes > 10);

    await add(lee, 'Kill the leader three times');
    await lee.click('li:nth-child(2) .on');
    await lee.click('section:nth-child(2) li:nth-child(2) .on');
    await add(kim, 'x'.repeat(281));
    await kim.waitForSelector('#problem:text-is("A card has at most 280 characters.")');
    const expected = [
      ['To do', 'Survive a failover', votes],
      ['Doing', MARKUP, 0],
      ['Done', 'Kill the leader three times', 0],
    ];
    await expectCards(expected);
    await lee.reload();
    await expectCards(expected);
    for (const [n, page] of pages.entries()) {
      assert.deepEqual([await page.title(), await page.locator('main img, main b').count()], ['Shared board', 0]);
      const folder = process.env.BOARD_SCREENSHOTS;
      if (folder) await page.screenshot({ path: path.join(folder, `board-${n + 1}.png`) });
    }

    await kim.click('section:nth-child(3) .remove');
    await expectCards(expected.slice(0, 2));
    await lee.goto(link.replace(/#.*/, ''));
    await lee.waitForSelector('#problem:text("Open the whole link")');
    assert.deepEqual([await cardsOf(lee), problems], [[], []]);
  });
});
