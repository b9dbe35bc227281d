const assert = require('node:assert/strict');
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const path = require('node:path');
const { openStore } = require('cluster-baton/state');
const { scratch } = require('../support/install');
const { until } = require('../support/until');
const { START, add, browser, cleanUp, defer, frontend, raw, reducer, serve } = require('./support');

function baton(args, env) {
  const main = path.join(__dirname, '../../dist/cli/main.js');
  const child = spawn(process.execPath, [main, 'serve', ...args], { env: { ...process.env, ...env } });
  const run = { child, output: '', exited: once(child, 'close').then(([code]) => code) };
  for (const stream of [child.stdout, child.stderr]) stream.on('data', text => (run.output += text));
  run.says = async pattern => (await until(() => pattern.exec(run.output)).catch(() => assert.fail(run.output)))[1];
  defer(() => (child.kill('SIGKILL'), run.exited));
  return run;
}

async function peer(url, name) {
  const store = await openStore(url, { name, documents: { boards: { reducer } } });
  defer(() => store.close());
  return store;
}

describe('baton serve', () => {
  afterEach(cleanUp);

  it('leads a store until the named peer has come and gone', async () => {
    const url = `file:${scratch('serve')}`;
    const run = baton([url, '--until', 'boss', '--name', 'keeper']);
    await run.says(/^serving as keeper\n$/);
    await (await peer(url, 'visitor')).close();
    const boss = await peer(url, 'boss');
    assert.deepEqual((await boss.peers()).map(({ name }) => name).sort(), ['boss', 'keeper']);
    assert.equal(boss.isLeader, false);
    await boss.close();
    assert.equal(await run.exited, 0);
  });

  it('serves the named keys on loopback to whoever has the token that it prints', async () => {
    const url = `file:${scratch('serve')}`;
    const args = [url, '--port', '0', '--read', '/', '--write', 'chat', '--origin', 'https://app.example'];
    const run = baton(args, { CLUSTER_BATON_TOKEN: '' });
    const address = await run.says(/listening on (ws:\/\/127\.0\.0\.1:\d+\/)\n/);
    for (const token of [undefined, 'wrong'])
      await assert.rejects(browser(address, { token }), { code: 'UNAUTHORIZED' });
    await assert.rejects(raw(address, { origin: 'https://other.example' }), /403/);
    await raw(address, { origin: 'https://app.example' });
    assert.equal((await fetch(address.replace('ws', 'http'))).status, 426);
    const { tree } = await browser(address, { token: await run.says(/^token (\S{32})\n/) });
    await tree.set('chat/a', 'hello');
    await assert.rejects(tree.set('cfg', 1), { code: 'FORBIDDEN' });
    assert.deepEqual(await tree.entries(), [['chat/a', 'hello']]);
    run.child.kill('SIGTERM');
    assert.equal(await run.exited, 0);
    assert.equal(await (await peer(url)).tree.get('chat/a'), 'hello');
  });

  it('takes the token from the environment, and does not print it', async () => {
    const run = baton(['memory:', '--port', '0', '--read', 'a'], { CLUSTER_BATON_TOKEN: 'sesame\r\n' });
    await browser(await run.says(/^listening on (\S+)\n$/), { token: 'sesame' });
  });

  it('serves documents with a config module, and closes gracefully', async () => {
    const folder = scratch('serve');
    const config = path.join(folder, 'config.mjs');
    fs.writeFileSync(
      config,
      `export const documents = { boards: { reducer: { update: (state, spec) => ({ ...state, count: state.count + spec.count[1] }) } } };
      export const authorize = () => ({ kind: 'boards', id: 'a', permission: 'write' });
      export const path = '/live';`,
    );
    await (await peer(`file:${folder}`)).documents('boards').create('a', START);
    const run = baton([`file:${folder}`, '--port', '0', '--config', config]);
    const client = frontend({ url: await run.says(/^listening on (\S+\/live)\n/) });
    assert.equal((await client.dispatch.sync([add(2)])).count, 2);
    run.child.kill('SIGINT');
    assert.equal(await run.exited, 0);
    assert.deepEqual(client.log[1], ['disconnected', 'graceful shutdown']);
  });

  it('says what is wrong, and exits', async () => {
    const { port } = await serve();
    const cases = [
      [['--port', '0'], 2, /say who may connect/],
      [['--read', 'a'], 2, /--read is for the gateway, which needs --port/],
      [['--port', '0', '--write', ''], 2, /--write: .* empty segment/],
      [['--port', '0', '--read', 'a', '--host', ''], 2, /--host is empty/],
      [['--port', '0', '--read', 'a', '--origin', '*'], 1, /an origin is written like/],
      [['--config', 'absent.js'], 1, /cannot load absent.js/],
      [['--port', `${port}`, '--read', 'a'], 1, /EADDRINUSE/],
    ];
    await Promise.all(
      cases.map(async ([args, code, message]) => {
        const run = baton(['memory:', ...args]);
        assert.equal(await run.exited, code, run.output);
        assert.match(run.output, message);
      }),
    );
  });
});
