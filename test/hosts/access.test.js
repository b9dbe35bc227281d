const assert = require('node:assert/strict');
const { inspect } = require('node:util');
const { certificates } = require('../support/brokers');
const { freePort } = require('../support/ports');
const { until } = require('../support/until');
const { ask, useWorld } = require('./support');

/** What docs/hosts.md says that a user needs. */
const COMMANDS =
  `evalsha eval xread spublish ssubscribe select time info exists del unlink rename persist pexpire pttl get set
  hget hmget hset hsetnx hdel hexists hincrby hlen xadd xrange xtrim zadd zrem zrange zremrangebyscore`.split(/\s+/);

describe('reaching Redis', () => {
  const world = useWorld();

  it('works for a user with only the listed commands and its own prefix, and never shows a password', async () => {
    const rights = ['~shop:*', '&shop:*', ...COMMANDS.map(command => `+${command}`)];
    const server = await world.redis(['--user', 'app', 'on', '>p@ss/word', ...rights]);
    const urlWith = (password, prefix = 'shop') =>
      `redis://app:${password}@127.0.0.1:${server.port}/2?prefix=${prefix}`;
    const store = await world.open(urlWith('p%40ss%2Fword'));
    for (let n = 0; n < 10; n++) await store.tree.set('big', `${n}`.padEnd(2 ** 20));
    assert.equal((await (await world.open(urlWith('p%40ss%2Fword'))).tree.get('big')).trim(), '9');
    await store.close();
    assert.deepEqual([await ask(server, 'ACL', 'LOG'), store.errors], [[], []]);

    for (const [url, why] of [
      [urlWith('wrong-word'), /WRONGPASS/],
      [urlWith('p%40ss%2Fword', 'other'), /NOPERM/],
    ]) {
      const error = await world.open(url).then(assert.fail, reason => reason);
      assert.equal(error.code, 'REDIS_REFUSED');
      assert.match(error.message, why);
      assert.doesNotMatch(inspect(error, { depth: 9 }), /ss.{1,3}word|wrong-word/);
    }
  });

  it('reports a password that has been changed, and carries on when it is put back', async () => {
    const server = await world.redis(['--user', 'app', 'on', '>first', '~*', '&*', '+@all']);
    const store = await world.open(`redis://app:first@127.0.0.1:${server.port}`);
    await ask(server, 'ACL', 'SETUSER', 'app', 'resetpass', '>second');
    await ask(server, 'CLIENT', 'KILL', 'USER', 'app');
    await until(() => store.errors.length > 0);
    await ask(server, 'ACL', 'SETUSER', 'app', '>first');
    await store.tree.set('key', 1);
    assert.deepEqual(
      store.errors.map(({ code }) => code),
      ['REDIS_REFUSED'],
    );
  });

  for (const command of ['xread', 'zadd']) {
    it(`reports once that ${command} has been forbidden, and carries on when it is allowed again`, async () => {
      const server = await world.redis(['--user', 'app', 'on', '>word', '~*', '&*', '+@all']);
      const store = await world.open(`redis://app:word@127.0.0.1:${server.port}`);
      const other = await world.open(server.url);
      await ask(server, 'ACL', 'SETUSER', 'app', `-${command}`);
      await other.tree.set('key', 1);
      await until(() => store.errors.length > 0 && store.stale);
      await until(async () => (await ask(server, 'ACL', 'LOG')).reduce((sum, [, count]) => sum + count, 0) > 2);
      await ask(server, 'ACL', 'SETUSER', 'app', `+${command}`);
      await store.tree.set('key', 2);
      assert.deepEqual([await other.tree.get('key'), store.errors.map(({ code }) => code)], [2, ['REDIS_REFUSED']]);
    });
  }

  it('refuses a user that may not publish, whose messages would all be lost', async () => {
    const server = await world.redis(['--user', 'app', 'on', '>word', '~*', '&*', '+@all', '-spublish']);
    await assert.rejects(world.open(`redis://app:word@127.0.0.1:${server.port}`), {
      code: 'REDIS_REFUSED',
      message: /spublish/,
    });
  });

  it('shows no part of a long password that a server without HELLO echoes', async () => {
    const server = await world.redis(['--rename-command', 'HELLO', '']);
    const url = server.url.replace('//', `//:${'hush'.repeat(300)}@`);
    const error = await world.open(url).then(assert.fail, reason => reason);
    assert.doesNotMatch(inspect(error, { depth: 9 }), /hush/);
    assert.match(error.message, /unknown command 'HELLO'/);
  });

  it('speaks TLS with a client certificate, and refuses a server that it cannot verify', async () => {
    const { ca, server, client, stranger } = certificates();
    const port = await freePort();
    await world.redis([
      '--tls-port',
      `${port}`,
      '--tls-cert-file',
      server.crt,
      '--tls-key-file',
      server.key,
      '--tls-ca-cert-file',
      ca.crt,
    ]);
    const urlWith = ({ crt }) => `rediss://127.0.0.1:${port}?${new URLSearchParams({ ca: crt, ...client })}`;
    const store = await world.open(urlWith(ca));
    await store.tree.set('key', 1);
    assert.equal(await store.tree.get('key'), 1);
    await assert.rejects(world.open(urlWith(stranger), { timeout: 500 }), {
      code: 'REDIS_UNREACHABLE',
      message: /certificate/,
    });
  });

  it('names the cause when there is no server, or the URL is wrong', async () => {
    const server = await world.redis();
    await server.stop();
    await assert.rejects(world.open(server.url, { timeout: 300 }), {
      code: 'REDIS_UNREACHABLE',
      message: /ECONNREFUSED/,
    });
    for (const [rest, message] of [
      ['?prefix={a}', /prefix of 1 to 100/],
      ['?prefx=a', /unknown query option/],
      ['/shop', /database number/],
    ]) {
      await assert.rejects(world.open(server.url + rest), { code: 'BAD_URL', message });
    }
  });

  it('finds the node of a cluster that has its slot', async () => {
    const start = async () => {
      const bus = `${await freePort()}`;
      return Object.assign(await world.redis(['--cluster-enabled', 'yes', '--cluster-port', bus]), { bus });
    };
    const [empty, owner] = await Promise.all([start(), start()]);
    await ask(owner, 'CLUSTER', 'ADDSLOTSRANGE', '0', '16383');
    await ask(empty, 'CLUSTER', 'MEET', '127.0.0.1', `${owner.port}`, owner.bus);
    for (const node of [empty, owner])
      await until(async () => /cluster_state:ok/.test(await ask(node, 'CLUSTER', 'INFO')));
    const [a, b] = [await world.open(empty.url), await world.open(owner.url)];
    await a.tree.compute('answer', () => 42);
    assert.equal(await b.tree.get('answer'), 42);
    assert.equal(await ask(empty, 'DBSIZE'), 0);
  });
});
