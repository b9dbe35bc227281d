const assert = require('node:assert/strict');
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { folderOf } = require('../../dist/state/storage/locate');
const { need } = require('../support/servers');
const { until } = require('../support/until');
const { usePlace } = require('./support');

function start(...args) {
  const child = spawn(process.execPath, [require.resolve('../../dist/cli/main'), ...args]);
  const result = { out: '', err: '' };
  child.stdout.on('data', text => (result.out += text));
  child.stderr.on('data', text => (result.err += text));
  return { child, result, done: once(child, 'close').then(([code]) => ({ ...result, code })) };
}

const linesOf = text => text.trim().split('\n').map(JSON.parse);

describe('baton, on a store', () => {
  const place = usePlace();
  const baton = (verb, ...args) => start(verb, place.url, ...args).done;

  it('writes and reads with no application running', async () => {
    assert.equal((await baton('get', 'cfg')).code, 3);
    assert.deepEqual(fs.readdirSync(place.folder), []);
    const writes = [
      ['set', 'cfg/port', '8080'],
      ['set', 'cfg/name', 'a\u001b\u009bb'],
      ['set', 'cfg/zip', '--string', '123'],
      ['put', 'cfg/limits', 'low', '-5'],
      ['splice', 'cfg/hosts', '-1', '0', 'h1', '{"h":2}'],
    ];
    for (const result of await Promise.all(writes.map(args => baton(...args))))
      assert.deepEqual(result, { out: '', err: '', code: 0 });
    const [port, raw, tree, missing] = await Promise.all([
      baton('get', 'cfg/port'),
      baton('get', '-r', 'cfg/zip'),
      baton('get', '-t', 'cfg'),
      baton('get', 'cfg'),
    ]);
    assert.deepEqual([port.out, raw.out, missing.code], ['8080\n', '123\n', 3]);
    assert.deepEqual(
      linesOf(tree.out).map(({ value }) => value),
      [['h1', { h: 2 }], { low: -5 }, 'a\u001b\u009bb', 8080, '123'],
    );
    assert.ok(!tree.out.includes('\u009b'));
  });

  it('removes, dumps and refuses, beside an application', async () => {
    const store = await place.open();
    await store.tree.batch(
      Object.entries({ first: [1, 2, 1], all: [1, 2, 1], a: 1, 'a/b': 2, 'c/d': 3 }).map(entry => ['set', ...entry]),
    );
    await store.documents('boards').create('x', { count: 1 });
    const calls = [
      ['remove', 'first', '1'],
      ['remove', '--all', 'all', '1'],
      ['remove', 'a'],
      ['remove', '--tree', 'c'],
      ['set', 'k', '{"a":'],
      ['set', 'k', '12345678901234567890'],
      ['put', 'a/b', 'p', '1'],
    ];
    const results = await Promise.all(calls.map(args => baton(...args)));
    assert.deepEqual(
      results.map(({ code }) => code),
      [0, 0, 0, 0, 2, 2, 1],
    );
    assert.match(results.at(-1).err, /"a\/b" does not hold an object/);
    assert.deepEqual(linesOf((await baton('dump')).out), [
      { key: 'a/b', value: 2 },
      { key: 'all', value: [2] },
      { key: 'first', value: [2, 1] },
      { kind: 'boards', id: 'x', state: { count: 1 } },
    ]);
  });

  it('listens through a failover until it is stopped', async () => {
    const leader = await place.fork();
    await leader.run(({ store }) => store.tree.set('cfg/a', 1));
    const { child, result, done } = start('listen', place.url, 'cfg');
    try {
      await until(() => result.out);
      await leader.kill();
      const { tree } = await place.open();
      await until(async () => (await tree.set('cfg/ping', 0, { transient: true }), result.out.includes('ping')));
      await tree.splice('cfg/list', -1, 0, 'x');
      await until(() => result.out.includes('list'));
    } finally {
      child.kill();
    }
    const { out, code } = await done;
    assert.deepEqual(
      linesOf(out).filter(change => !change.transient),
      [
        { type: 'set', key: 'cfg/a', value: 1 },
        { type: 'splice', key: 'cfg/list', index: 0, count: 0, items: ['x'] },
      ],
    );
    assert.equal(code, 0);
  });

  it('refuses a number that would be rounded, wherever it is', async () => {
    const [nested, quoted] = await Promise.all([
      baton('set', 'a', '{"id":12345678901234567890}'),
      baton('set', 'b', '["\\"12345678901234567890", 0.12345678901234568]'),
    ]);
    assert.deepEqual([nested.code, quoted.code], [2, 0]);
    assert.match(nested.err, /12345678901234567890 has too many digits/);
  });

  it('takes file:~ for the home folder', () => {
    assert.equal(folderOf('file:~/run/state'), path.join(os.homedir(), 'run', 'state'));
    assert.equal(folderOf('file:~state'), '~state');
  });

  it('takes verbs in any letter case from a program, and refuses what would lose data', async function () {
    const lines = [
      '["SET","list",[1,2]]',
      '["Batch",[["REMOVEFIRST","list",2],["put","o","p",1]]]',
      '["remove","list",1]',
      '["put","o","p"]',
      '["batch",[["set","x",1]],[["set","y",1]]]',
      '["set","id",12345678901234567890]',
      '["entries"]',
    ];
    const script = 'printf "%s\\n" "$@" >&4; exec 4>&-; cat <&3';
    const { out } = await baton('run', '--', need(this, 'sh'), '-c', script, 'sh', ...lines);
    assert.deepEqual(
      linesOf(out).map(line => line.code ?? line.value ?? line.ok),
      [
        true,
        true,
        'BAD_ARGUMENT',
        'BAD_ARGUMENT',
        'BAD_ARGUMENT',
        'BAD_VALUE',
        Object.entries({ list: [1], o: { p: 1 } }),
      ],
    );
  });

  it('stores all that a program wrote and exits with it, though its child lives on', async function () {
    const script = `sleep 30 >/dev/null 2>&1 & echo $!; yes '["splice","list",-1,0,1]' | head -5000 >&4`;
    const { out, err, code } = await baton('run', '--', need(this, 'sh'), '-c', script);
    process.kill(Number(out));
    assert.deepEqual([code, err, (await (await place.open()).tree.get('list')).length], [0, '', 5000]);
  });

  it('runs a shell script as a peer', async function () {
    const { tree } = await place.open();
    await tree.set('job/input', 7);
    const script = `
      ask() { printf '%s\\r\\n\\n' "$1" >&4; read -r line <&3; echo "$line"; }
      ask '["set","this/public","up"]'
      ask '["get","peer/'$BATON_PEER'/public"]'
      ask 'nonsense'
      ask '["batch",[["check","job/input",8]]]'
      ask '["listen","job"]'; read -r line <&3
      printf '["set","job/state","done"]' >&4
      exit 5`;
    const { out, err, code } = await baton('run', '--name', 'job', '--', need(this, 'sh'), '-c', script);
    assert.deepEqual(
      linesOf(out).map(line => line.code ?? line),
      [
        { ok: true },
        { ok: true, value: 'up' },
        'BAD_ARGUMENT',
        'CHECK_FAILED',
        { type: 'set', key: 'job/input', value: 7 },
      ],
    );
    assert.match(err, /^baton: nonsense: .*\n$/);
    assert.deepEqual(
      [code, await tree.entries()],
      [
        5,
        [
          ['job/input', 7],
          ['job/state', 'done'],
        ],
      ],
    );
    assert.match((await baton('run', 'no-such-program')).err, /no-such-program ENOENT/);
  });
});
