const assert = require('node:assert/strict');
const fs = require('node:fs');
const net = require('node:net');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');
const { freePort } = require('../support/ports');
const { until } = require('../support/until');
const { failure, packet, range, useWorld } = require('./world');

const ROOT = path.dirname(require.resolve('cluster-baton/package.json'));
const A = { name: 'a' };
const B = { name: 'b' };

function isFree(port) {
  const server = net.createServer().listen(port, '127.0.0.1');
  return new Promise(resolve =>
    server.on('error', () => resolve(false)).on('listening', () => server.close(() => resolve(true))),
  );
}

describe('the port', () => {
  const world = useWorld();

  /** The port that a process would race for. Single mode keeps it from touching that port. */
  async function derived(how, options) {
    const peer = await world.spawn({ options: {}, cwd: world.root, ...how }).join({ singleMode: true, ...options });
    return (await peer.report()).port;
  }

  it('is taken as given, from the option or the variable, even as a string', async () => {
    const leader = await world.spawn({ options: { port: String(world.port) } }).join();
    const follower = await world.spawn({ options: {}, env: { NODE_CLUSTER_CLIENT_PORT: `${world.port}` } }).join();
    assert.equal(await follower.call('pid'), leader.pid);
    assert.equal((await follower.report()).port, world.port);
  });

  it('shares with nobody if it is 0', async () => {
    const peers = await world.group({ port: 0 }, { port: 0 });
    for (const peer of peers) assert.equal(await peer.call('pid'), peer.pid);
  });

  it('needs no configuration, and ignores a change of folder after loading', async () => {
    let cwd;
    do cwd = fs.mkdtempSync(path.join(world.root, 'app-'));
    while (!(await isFree(await derived({ cwd }))));
    const [leader, follower] = await world.spawnMany(2, { options: {}, cwd });
    await leader.join();
    await follower.run(() => process.chdir('/'));
    await follower.join();
    assert.equal(await follower.call('pid'), leader.pid);
  });

  it('is derived from the real install path, the folder and NODE_ENV, below the ephemeral range', async () => {
    const copy = path.join(world.root, 'copy');
    const link = path.join(world.root, 'link');
    fs.cpSync(path.join(ROOT, 'dist'), path.join(copy, 'dist'), { recursive: true });
    fs.symlinkSync(path.join(ROOT, 'node_modules'), path.join(copy, 'node_modules'));
    fs.symlinkSync(ROOT, link);
    const scopeOf = async how => {
      const peer = await world.spawn({ options: {}, cwd: world.root, ...how }).join({ singleMode: true });
      const { port, scope } = await peer.run(({ client }) => ({
        port: client.options.port,
        scope: client.options.scope,
      }));
      assert.ok(port >= 1024 && port < 32768);
      return scope;
    };
    const [usual, linked, ...others] = await Promise.all(
      [
        {},
        { library: path.join(link, 'dist'), execArgv: ['--preserve-symlinks'] },
        { library: path.join(copy, 'dist') },
        { cwd: world.tmp },
        { env: { NODE_ENV: 'staging' } },
      ].map(scopeOf),
    );
    assert.equal(linked, usual);
    assert.equal(new Set([usual, ...others]).size, 4);
  });

  it('is derived from the option scope or its variable alone, if given', async () => {
    const scope = world.root;
    const [byOption, byVariable] = await Promise.all([
      derived({}, { scope }),
      derived({ cwd: world.tmp, env: { CLUSTER_BATON_SCOPE: scope, NODE_ENV: 'staging' } }),
    ]);
    assert.equal(byOption, byVariable);
  });

  it('is never shared by two applications whose scopes collide on it, and the error names the option', async () => {
    const [first, second] = await world.spawnMany(2, { options: {} });
    const findScopes = ({ require }, file, port) => {
      const { deriveScope } = require(file);
      const scopes = [];
      for (let i = 0; scopes.length < 2; i++) if (deriveScope(`app ${i}`).port === port) scopes.push(`app ${i}`);
      return scopes;
    };
    let port = world.port;
    while (port < 12000) port = await freePort();
    const scopes = await first.run(findScopes, path.join(ROOT, 'dist/client/scope'), port);
    await first.join({ scope: scopes[0] });
    for (const options of [{}, B, { isLeader: false }]) {
      const expected = { code: 'SCOPE_COLLISION', port, pid: first.pid, message: /another application.* option scope/ };
      await assert.rejects(second.join({ scope: scopes[1], ...options }), expected);
    }
    assert.equal(world.noted('open').length, 1);
  });
});

describe('a channel', () => {
  const world = useWorld();
  const config = (server, more) => ({ args: [{ server, ...more }] });

  it('is not shared by clients with different arguments, and one log line names the keys but no value', async () => {
    const east = config('east', { password: 'hunter2', retries: 3 });
    const west = config('west', { password: 'hunter3', retries: 3 });
    const peers = await world.group(east, west, east, west);
    assert.deepEqual(await Promise.all(peers.map(peer => peer.call('server'))), ['east', 'west', 'east', 'west']);
    assert.deepEqual(world.noted('open'), ['east', 'west']);
    const [line, ...rest] = peers.flatMap(peer => peer.told('log'));
    assert.match(line, /arguments\[0]\.server, arguments\[0]\.password\. .*option identity/);
    assert.doesNotMatch(line + JSON.stringify(world.grants()), /retries\.|hunter|east|west/);
    assert.deepEqual(rest, []);

    await peers[0].kill();
    await peers[1].kill();
    for (const peer of peers.slice(2)) await peer.heard('cluster:lost');
    assert.deepEqual([await peers[2].call('server'), await peers[3].call('server')], ['east', 'west']);
  });

  it('compares URL, Buffer, Date, Map and Set by value, and ignores order, undefined, functions and instances', async () => {
    const [leader, follower] = await world.spawnMany(2);
    const leads = async ({ create }, change) => {
      const config = {
        url: new URL('redis://localhost/1'),
        key: Buffer.from('key'),
        since: new Date(1),
        routes: new Map([['a', 1]]),
        tags: new Set(['x']),
      };
      const changes = {
        url: new URL('redis://localhost/2'),
        key: Buffer.from('kez'),
        since: new Date(2),
        routes: new Map([['a', 2]]),
        tags: new Set(['y']),
      };
      const noise = {
        unset: undefined,
        hook() {},
        agent: new (class Agent {
          pid = process.pid;
        })(),
      };
      const entries = Object.entries(config);
      const given = change === 'noise' ? { ...noise, ...Object.fromEntries(entries.reverse()) } : config;
      if (change in changes) given[change] = changes[change];
      given.self = given;
      const client = create({ args: [given] });
      given.changedAfterCreate = process.pid;
      await client.ready();
      return client.isClusterClientLeader;
    };
    assert.equal(await leader.run(leads, 'nothing'), true);
    assert.equal(await follower.run(leads, 'noise'), false);
    for (const key of ['url', 'key', 'since', 'routes', 'tags'])
      assert.equal(await follower.run(leads, key), true, key);
  });

  it('is shared regardless of arguments under one identity, from the option or the variable', async () => {
    const [leader, other] = await world.group(
      { ...config('east'), identity: 'x' },
      { ...config('east'), identity: 'y' },
    );
    const follower = await world.spawn({ env: { CLUSTER_BATON_IDENTITY: 'x' } }).join(config('west'));
    assert.deepEqual([await follower.call('pid'), await other.call('pid')], [leader.pid, other.pid]);
  });

  it('is matched by name alone when either side is pinned', async () => {
    const [leader, follower] = await world.group(
      { ...A, ...config('east'), isLeader: true },
      { ...A, ...config('west') },
    );
    assert.equal(await follower.call('server'), 'east');
    await leader.join({ ...B, ...config('north') });
    await follower.join({ ...B, ...config('south'), isLeader: false });
    assert.equal(await follower.call('server'), 'north');
  });

  it('leaves no record, and no warning, of dead processes whose arguments differed', async () => {
    const [, dead] = await world.group(A, { ...B, ...config('dead') });
    await dead.kill();
    const [next] = await world.group({ ...B, ...config('next') });
    assert.deepEqual([world.grants().map(({ pid }) => pid), next.told('log')], [[next.pid], []]);
  });

  it('gets one real client when many processes race for many channels at once', async () => {
    const peers = await world.spawnMany(4);
    const race = ({ create }, names) =>
      Promise.all(names.map(name => create({ name, args: [{ server: name }] }).pid()));
    const names = range(25).map(String);
    const rotated = by => [...names.slice(by), ...names.slice(0, by)];
    await Promise.all(peers.map((peer, index) => peer.run(race, rotated(index * 6))));
    assert.deepEqual(
      world
        .noted('open')
        .map(Number)
        .sort((a, b) => a - b),
      range(25),
    );
    assert.deepEqual(
      peers.flatMap(peer => peer.told('warning')),
      [],
    );
  });
});

describe("a channel that the port's holder lacks", () => {
  const world = useWorld();
  const leadersOfB = () =>
    world
      .journal('open')
      .filter(({ value }) => value === 'b')
      .map(({ pid }) => pid);
  const B = { name: 'b', args: [{ server: 'b' }] };

  it('is granted to the first that may lead, and later askers are sent there', async () => {
    const [holder, pinned, grantee, late] = await world.spawnMany(4);
    await holder.join(A);
    await pinned.create({ ...B, isLeader: false });
    await grantee.join(B);
    await late.join(B);
    assert.deepEqual([await pinned.call('pid'), await late.call('pid')], [grantee.pid, grantee.pid]);
    await grantee.kill();
    await pinned.heard('cluster:leader', ({ pid }) => pid === late.pid);
    assert.deepEqual(leadersOfB(), [grantee.pid, late.pid]);
  });

  it('is granted to a pinned leader too', async () => {
    const [, grantee, follower] = await world.group(A, { ...B, isLeader: true }, { ...B, isLeader: false });
    assert.equal(await follower.call('pid'), grantee.pid);
    await assert.rejects(follower.join({ ...B, isLeader: true }), { code: 'PORT_TAKEN', pid: grantee.pid });
  });

  it('is recorded before its real client is built, and leaves nothing in the folder at the end', async () => {
    const [holder] = await world.group(A);
    const grantee = world.spawn();
    await grantee.run(({ create, tell }) => {
      class Stopping {
        constructor() {
          tell('building');
          process.kill(process.pid, 'SIGSTOP');
        }
      }
      create({}, Stopping);
    });
    await grantee.heard('building');
    assert.equal(world.grants()[0].pid, grantee.pid);
    await until(() => (grantee.resume(), grantee.told('cluster:leader').length > 0));
    await grantee.close();
    await holder.close();
    assert.deepEqual(fs.readdirSync(world.userFolder), ['secret']);
    assert.deepEqual([await grantee.finish(), await holder.finish()], [0, 0]);
  });

  it('moves when the holder closes one of its two channels, and the closed real client serves nobody', async () => {
    const [holder, follower] = await world.group(A, A);
    for (const peer of [holder, follower]) await peer.join(B);
    await holder.close();
    const pids = await follower.run(({ clients }) => Promise.all([clients.a.pid(), clients.b.pid()]));
    assert.deepEqual(pids, [holder.pid, follower.pid]);
    await holder.join(B);
    assert.equal(await holder.call('pid'), follower.pid);
  });

  for (const end of ['kill', 'close']) {
    it(`keeps its leader when the holder goes (${end})`, async () => {
      const [holder, grantee, follower] = await world.group(A, B, B);
      await holder[end]();
      for (const late of await world.group(B, B)) assert.equal(await late.call('pid'), grantee.pid);
      assert.deepEqual([leadersOfB(), follower.told('cluster:lost')], [[grantee.pid], []]);
    });
  }

  it('stays with a paused grantee, which the error names', async () => {
    const [holder, grantee] = await world.group(A, B);
    const [late] = await world.spawnMany(1);
    const [{ port }] = world.grants();
    grantee.pause();
    await holder.kill();
    const error = await failure(late.join({ ...B, connectTimeout: 700 }));
    assert.deepEqual([error.code, error.pid, error.port], ['HANDSHAKE_TIMEOUT', grantee.pid, port]);
    grantee.resume();
    await late.heard('cluster:leader', ({ pid }) => pid === grantee.pid);
    assert.deepEqual(leadersOfB(), [grantee.pid]);
  });

  it('leaves no handle in a holder that closes while it probes a grantee', async () => {
    const [holder, grantee] = await world.group(A, B);
    const [{ port }] = world.grants();
    await grantee.kill();
    const silent = await world.squat(() => {}, port);
    await world.spawn().create(B);
    await until(() => silent.accepted > 0);
    const left = await holder.run(async ({ cluster, client }) => {
      await cluster.close(client);
      return process.getActiveResourcesInfo().filter(name => /TCP|Timeout/.test(name));
    });
    assert.deepEqual(left, []);
  });

  it('stays with a grantee that is out of file descriptors', async () => {
    await world.group(A);
    const late = world.spawn();
    const grantee = await world.spawn({ fewDescriptors: true }).join(B);
    await grantee.useUpDescriptors();
    const error = await failure(late.join(B));
    assert.deepEqual([error.code, error.pid], ['CONNECT_FAILED', grantee.pid]);
    await grantee.freeDescriptors();
    await late.heard('cluster:leader', ({ pid }) => pid === grantee.pid);
    assert.deepEqual(leadersOfB(), [grantee.pid]);
  });

  const NEW_OWNERS = {
    nobody: () => {},
    'a web server': port => world.squat(socket => socket.end('HTTP/1.1 400 Bad Request\r\n\r\n'), port),
    'a program that hangs up': port => world.squat(socket => socket.destroy(), port),
    'another group': port => world.group({ ...B, args: [], port }),
    'a group with another secret': port => world.group({ ...B, args: [], port, secret: 'theirs' }),
  };
  for (const [owner, occupy] of Object.entries(NEW_OWNERS)) {
    it(`is granted anew when the dead grantee's port belongs to ${owner}`, async () => {
      const [holder, grantee] = await world.group(A, B);
      const [{ port }] = world.grants();
      await grantee.kill();
      await occupy(port);
      await holder.join(B);
      assert.deepEqual([leadersOfB(), world.grants()], [[grantee.pid, holder.pid], []]);
    });
  }

  it('is granted anew when its record is damaged and its grantee dead', async () => {
    const [holder, grantee] = await world.group(A, B);
    await Promise.all([holder.kill(), grantee.kill()]);
    const folder = path.join(world.userFolder, String(world.port));
    for (const file of fs.readdirSync(folder)) fs.writeFileSync(path.join(folder, file), '{"group":');
    const [, next] = await world.group(A, B);
    assert.deepEqual(leadersOfB(), [grantee.pid, next.pid]);
  });

  it('is forgotten by the holder some time after it has closed, even if nobody asks for it again', async () => {
    const [holder, grantee] = await world.group(A, B);
    await holder.run(
      ({ require }, file) => {
        const { prototype } = require(file).Grants;
        const { add } = prototype;
        prototype.add = function (...args) {
          globalThis.grants = this;
          return add.apply(this, args);
        };
      },
      path.join(ROOT, 'dist/leader/grants'),
    );
    await grantee.run(async ({ create, cluster }) => {
      for (let index = 0; index < 260; index++) {
        const client = create({ name: `brief ${index}` });
        await client.ready();
        await cluster.close(client);
      }
    });
    await until(() => holder.run(() => globalThis.grants.nameCount < 10));
    assert.equal(await (await holder.join(B)).call('pid'), grantee.pid);
  });

  it('keeps its leader when the folder is cleaned, and then when the holder dies', async () => {
    const [holder, grantee] = await world.group(A, B);
    const [late, later] = await world.spawnMany(2);
    fs.rmSync(world.userFolder, { recursive: true });
    await late.join(B);
    await until(() => world.grants().length === 1);
    await holder.kill();
    await later.join(B);
    assert.deepEqual(leadersOfB(), [grantee.pid]);
  });

  it('is not granted without a folder to record it in, and the log and the error say what to set', async () => {
    fs.writeFileSync(world.userFolder, '');
    const secret = 'shared';
    const [, asker] = await world.group({ ...A, secret }, { ...A, secret });
    const error = await failure(asker.join({ ...B, secret, maxWaitTime: 500 }));
    assert.equal(error.cause.code, 'FOLDER_UNUSABLE');
    assert.match(error.cause.message, /TMPDIR/);
    assert.equal(asker.told('log').filter(line => line.includes('TMPDIR')).length, 1);
    assert.deepEqual(leadersOfB(), []);
  });
});

describe('trust', () => {
  const world = useWorld();
  const NOBODY = 65534;

  it('comes from one private file, however many processes start at once', async () => {
    const peers = await world.spawnMany(5);
    await Promise.all(peers.map(peer => peer.join()));
    assert.equal(world.noted('open').length, 1);
    assert.deepEqual(fs.readdirSync(world.userFolder).sort(), [String(world.port), 'secret']);
    assert.equal(fs.statSync(world.userFolder).mode & 0o777, 0o700);
    assert.equal(fs.statSync(path.join(world.userFolder, 'secret')).mode & 0o777, 0o600);
  });

  it('survives a cleaner that deletes the secret again and again', async () => {
    const [holder, grantee, visitor] = await world.group(A, B, A);
    let isDone = false;
    const visits = visitor
      .run(async ({ create, cluster }) => {
        for (let visit = 0; visit < 100; visit++) {
          const client = create({ name: 'b' });
          await client.ready();
          await cluster.close(client);
        }
      })
      .finally(() => (isDone = true));
    const clean = async () => {
      while (!isDone) {
        fs.rmSync(path.join(world.userFolder, 'secret'), { force: true });
        await sleep(25);
      }
    };
    await Promise.all([visits, clean()]);
    assert.deepEqual(
      world.journal('open').map(({ pid }) => pid),
      [holder.pid, grantee.pid],
    );
  });

  it('is refused to a wrong secret, in every role, and no real client is built beside the leader', async () => {
    const [leader] = await world.group({ secret: 'right' });
    const stranger = world.spawn();
    for (const options of [{ secret: 'wrong' }, {}, { isLeader: false }, { name: 'other' }]) {
      const expected = { code: 'UNTRUSTED_PEER', port: world.port, message: /option secret/ };
      await assert.rejects(stranger.join(options), expected);
    }
    const friend = await world.spawn({ env: { CLUSTER_BATON_SECRET: 'right' } }).join();
    assert.equal(await friend.call('pid'), leader.pid);
    assert.equal(world.noted('open').length, 1);
  });

  it('is not given to a listener that cannot prove itself, which learns no secret and no argument', async () => {
    let heard = '';
    await world.squat(socket => {
      const answers = [
        { type: 'challenge', batch: 1, nonce: 'n' },
        { type: 'proof', proof: '0'.repeat(64) },
      ];
      socket.on('data', bytes => {
        heard += bytes;
        socket.write(packet(answers.shift() ?? { type: 'verdict', is: 'accepted' }));
      });
    });
    const joining = world.spawn().join({ secret: 'hunter2', args: [{ password: 'hunter3' }] });
    await assert.rejects(joining, { code: 'UNTRUSTED_PEER' });
    assert.doesNotMatch(heard, /hunter|password|join/);
  });

  for (const [kind, options] of Object.entries({
    "the folder's secret": {},
    'a chosen secret': { secret: 'chosen' },
  })) {
    it(`does not pass through a program that held the port just before the leader (${kind})`, async () => {
      const [leader, follower] = await world.spawnMany(2);
      let between;
      const server = await world.squat(socket => (between = socket));
      await follower.create({ ...options, isLeader: false });
      await until(() => between);
      server.close();
      await leader.join(options);
      let isCut = false;
      between.on('close', () => (isCut = true));
      between.pipe(await world.connect()).pipe(between);
      await follower.ready();
      await until(() => isCut, 'the follower to hang up on the program in between', 2000);
    });
  }

  const UNUSABLE = {
    'is a file': () => fs.writeFileSync(world.userFolder, ''),
    'is a link': () => fs.symlinkSync(world.root, world.userFolder),
    'is open to others': () => (fs.mkdirSync(world.userFolder), fs.chmodSync(world.userFolder, 0o777)),
  };
  if (process.getuid() === 0) {
    UNUSABLE["is another user's"] = () => (
      fs.mkdirSync(world.userFolder, 0o700),
      fs.chownSync(world.userFolder, NOBODY, NOBODY)
    );
  }
  for (const [fault, cause] of Object.entries(UNUSABLE)) {
    it(`says what to set when the folder ${fault}, and works once that is set`, async () => {
      cause();
      const [leader, follower] = await world.spawnMany(2);
      for (const isLeader of [undefined, true, false]) {
        const error = await failure(leader.join({ isLeader }));
        assert.deepEqual([error.code, error.channel, error.port], ['FOLDER_UNUSABLE', 'Upstream', world.port]);
        assert.match(error.message, /CLUSTER_BATON_SECRET.*TMPDIR/);
        assert.ok(error.message.includes(error.cause.message));
        await leader.close();
      }
      for (const peer of [leader, follower]) await peer.join({ secret: 'shared' });
      assert.equal(await follower.call('pid'), leader.pid);
    });
  }

  describe('between OS users', () => {
    before(function () {
      if (process.getuid() !== 0) this.skip();
    });

    /** It loads everything first, since the checkout may be closed to other users. */
    async function spawnAsNobody() {
      const peer = world.spawn();
      await peer.run((_, id) => {
        process.setgroups([]);
        process.setgid(id);
        process.setuid(id);
      }, NOBODY);
      fs.chmodSync(world.root, 0o755);
      fs.chmodSync(world.journalFile, 0o666);
      return peer;
    }

    it('is refused either way round, unless they are given one secret', async () => {
      fs.chmodSync(world.tmp, 0o1777);
      const [own, other] = [world.spawn(), await spawnAsNobody()];
      for (const [leader, follower] of [
        [own, other],
        [other, own],
      ]) {
        await leader.join();
        await assert.rejects(follower.join(), { code: 'UNTRUSTED_PEER', message: /another user/ });
        await follower.close();
        await leader.close();
      }
      for (const peer of [own, other]) await peer.join({ secret: 'shared' });
      assert.equal(await other.call('pid'), own.pid);
    });

    it('says what to set when the temporary folder is read-only', async () => {
      const error = await failure((await spawnAsNobody()).join());
      assert.deepEqual([error.code, error.cause.code], ['FOLDER_UNUSABLE', 'EACCES']);
    });
  });

  it('lets a follower run only what the leader delegated itself, as it delegated it', async () => {
    const methods = ['_private', 'deliver', 'close', 'subscribe', 'unSubscribe'];
    const [leader] = await world.group({});
    const errors = await world.spawn().run(async ({ create, outcome }, methods) => {
      class Upstream {}
      const errors = [];
      for (const name of methods) {
        Upstream.prototype[name] = async () => {};
        const client = create({ autoGenerate: false, delegates: { [name]: ['invoke'] } }, Upstream);
        errors.push((await outcome(client[name]())).error);
      }
      return errors;
    }, methods);
    assert.deepEqual(
      errors.map(({ code, method, pid }) => [code, method, pid]),
      methods.map(method => ['NOT_DELEGATED', method, leader.pid]),
    );
    assert.deepEqual(world.journal('private', 'close', 'subscribe'), []);
  });
});
