const assert = require('node:assert/strict');
const { createHash } = require('node:crypto');
const { setTimeout: sleep } = require('node:timers/promises');
const { until } = require('../support/until');
const { failure, packet, range, useWorld } = require('./world');

const ROLES = { elected: {}, 'pinned follower': { isLeader: false }, 'pinned leader': { isLeader: true } };

describe('another program on the port', () => {
  const world = useWorld();
  const FOREIGNERS = {
    'answers in HTTP': socket => socket.once('data', () => socket.end('HTTP/1.1 400 Bad Request\r\n\r\n')),
    'speaks first': socket => socket.write('SSH-2.0-OpenSSH_9.2\r\n'),
    'hangs up': socket => socket.destroy(),
    echoes: socket => socket.pipe(socket),
  };

  for (const [manner, onSocket] of Object.entries(FOREIGNERS)) {
    it(`is named at once, in every role, if it ${manner}`, async () => {
      await world.squat(onSocket);
      const peer = world.spawn();
      for (const options of Object.values(ROLES)) {
        const error = await failure(peer.join(options));
        const foreign = options.isLeader ? error.cause : error;
        assert.deepEqual([foreign.code, foreign.channel, foreign.port], ['FOREIGN_SERVER', 'Upstream', world.port]);
        assert.match(foreign.message, new RegExp(`port ${world.port} .* option port`));
        if (options.isLeader) assert.equal(error.code, 'PORT_TAKEN');
        await peer.close();
      }
      assert.equal(await peer.finish(), 0);
    });
  }

  it('is tried again with backoff, and the port is taken once it has gone', async () => {
    const server = await world.squat(FOREIGNERS['answers in HTTP']);
    const peer = world.spawn();
    await assert.rejects(peer.join(), { code: 'FOREIGN_SERVER' });
    await sleep(500);
    assert.ok(server.accepted <= 6, `${server.accepted} connections`);
    assert.deepEqual(peer.told('error'), []);
    await server.stop();
    await peer.heard('cluster:leader');
    assert.equal(await peer.call('pid'), peer.pid);
  });

  for (const [role, options] of Object.entries(ROLES)) {
    it(`fails ready() at the smaller of maxWaitTime and connectTimeout if it never answers (${role})`, async () => {
      const server = await world.squat(() => {});
      const [peer] = await world.spawnMany(1);
      for (const limit of ['maxWaitTime', 'connectTimeout']) {
        const began = performance.now();
        const error = await failure(peer.join({ ...options, [limit]: 150 }));
        const elapsed = performance.now() - began;
        assert.ok(elapsed >= 140 && elapsed < 4000, `${limit}: ${elapsed} ms`);
        assert.match(error.message, new RegExp(`port.${world.port}`));
        if (limit === 'maxWaitTime') await peer.close();
        else assert.equal(error.code, options.isLeader ? 'PORT_TAKEN' : 'HANDSHAKE_TIMEOUT');
      }
      const { accepted } = server;
      if (!options.isLeader) await until(() => server.accepted > accepted);
    });
  }

  it("is named if it is another group's granted listener, rather than dialled without end", async () => {
    const [, grantee] = await world.group({ name: 'a' }, { name: 'b' });
    const [{ port }] = world.grants();
    for (const isLeader of [undefined, false]) {
      await assert.rejects(grantee.join({ port, isLeader, maxWaitTime: 3000 }), { code: 'FOREIGN_SERVER', port });
    }
  });

  it('is not what a leader that is out of file descriptors is called', async () => {
    const leader = await world.spawn({ fewDescriptors: true }).join();
    await leader.useUpDescriptors();
    const follower = world.spawn();
    const error = await failure(follower.join());
    assert.deepEqual([error.code, error.pid, error.port], ['CONNECT_FAILED', leader.pid, world.port]);
    await leader.freeDescriptors();
    await follower.heard('cluster:leader', ({ pid }) => pid === leader.pid);
  });
});

describe('a port that cannot be led', () => {
  const world = useWorld();

  it('fails a second pinned leader, and its calls, for good', async () => {
    const [first] = await world.group({ isLeader: true });
    const second = world.spawn();
    const expected = {
      code: 'PORT_TAKEN',
      message: `create "Upstream" leader failed, the port:${world.port} is occupied by other`,
      pid: first.pid,
    };
    await assert.rejects(second.join({ isLeader: true }), expected);
    await assert.rejects(second.call('pid'), expected);
    assert.equal(await second.finish(), 0);
  });

  it('gives the error of the OS', async () => {
    const peer = world.spawn();
    await peer.run(({ require }) => {
      // No port is forbidden on every system, or to root.
      const { Server } = require('node:net');
      const { listen } = Server.prototype;
      Server.prototype.listen = function (options) {
        const error = Object.assign(new Error(`listen EACCES: permission denied ${options.port}`), { code: 'EACCES' });
        process.nextTick(() => this.emit('error', error));
        return this;
      };
      globalThis.allowListening = () => void (Server.prototype.listen = listen);
    });
    for (const isLeader of [true, undefined]) {
      const error = await failure(peer.join({ isLeader }));
      assert.deepEqual([error.code, error.port, error.cause.code], ['LISTEN_FAILED', world.port, 'EACCES']);
      assert.match(error.message, /EACCES.* option port/);
      if (isLeader) await peer.close();
    }
    await peer.run(() => globalThis.allowListening());
    await peer.heard('cluster:leader');
  });

  it('is refused by name when the option or the variable is bad, in every role', async () => {
    const peer = world.spawn({ options: {}, env: { NODE_CLUSTER_CLIENT_PORT: 'http' } });
    for (const role of Object.values(ROLES)) {
      await assert.rejects(peer.create(role), { code: 'BAD_OPTION', message: /^NODE_CLUSTER_CLIENT_PORT must/ });
      for (const bad of [{ port: 70000 }, { port: -1 }, { port: NaN }, { maxWaitTime: 'soon' }, { transcode: {} }]) {
        const message = new RegExp(`^the option ${Object.keys(bad)[0]} must`);
        await assert.rejects(peer.create({ ...role, port: world.port, ...bad }), { code: 'BAD_OPTION', message });
      }
    }
  });
});

describe('stray bytes on the port', () => {
  const world = useWorld();
  const registration = { type: 'register_channel', channelName: 'Upstream', batch: 1, nonce: 'n' };

  async function assertUndisturbed(leader, follower) {
    assert.equal(await follower.call('pid'), leader.pid);
    for (const peer of [leader, follower]) {
      assert.deepEqual([peer.told('error'), peer.told('cluster:lost'), peer.output], [[], [], '']);
    }
  }

  it('cost that socket only', async () => {
    const [leader, follower] = await world.group({}, {});
    const noise = seed => Buffer.concat(range(8).map(i => createHash('sha256').update(`${seed} ${i}`).digest()));
    const strays = [
      'GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n',
      packet('not json'),
      packet('null'),
      packet({ type: 'register_channel', channelName: { toString: 1 } }),
      packet({ ...registration, nonce: 7 }),
      packet({ type: 'invoke', method: 'work', argLength: 0 }),
      packet(registration, undefined, 2 ** 32 - 1),
      packet(registration, undefined, 8192),
      Buffer.concat([packet(registration), packet({ type: 'proof', proof: 'é'.repeat(32) })]),
      Buffer.concat([packet(registration), packet({ type: 'join', intent: 'resign' })]),
      ...range(20).map(seed => Buffer.concat([Buffer.of(1), noise(seed)])),
    ];
    for (const bytes of strays) {
      const socket = await world.connect();
      socket.write(bytes);
      assert.doesNotMatch(String(await socket.gone), /"verdict"/);
    }
    for (const hangUp of ['end', 'resetAndDestroy']) {
      for (const length of [0, 5, 30]) {
        const socket = await world.connect();
        socket.write(packet(registration).subarray(0, length), () => socket[hangUp]());
        await socket.gone;
      }
    }
    await assertUndisturbed(leader, follower);
    assert.deepEqual(world.noted('work'), []);
  });

  it('get no proof from which to guess a secret that someone chose', async () => {
    await world.group({ secret: 'hunter2' });
    const socket = await world.connect();
    socket.write(Buffer.concat([packet(registration), packet({ type: 'proof', proof: '0'.repeat(64) })]));
    const heard = String(await socket.gone);
    assert.match(heard, /"challenge".*"distrusted"/s);
    assert.doesNotMatch(heard, /proof/);
  });

  it('have until connectTimeout to prove themselves, even if they keep coming', async () => {
    const [leader, follower] = await world.group({ connectTimeout: 400 }, {});
    const [mute, slow] = [await world.connect(), await world.connect()];
    slow.write(packet(registration, undefined, 4000));
    const drip = setInterval(() => slow.write('x'), 20);
    await Promise.all([mute.gone, slow.gone]).finally(() => clearInterval(drip));
    await assertUndisturbed(leader, follower);
  });

  it('hold a bounded number of sockets, and keep neither a follower out nor the leader from exiting', async () => {
    const [leader, follower] = await world.group({}, {});
    const sockets = [];
    for (let batch = 0; batch < 11; batch++)
      sockets.push(...(await Promise.all(range(100).map(() => world.connect()))));
    await until(() => sockets.filter(socket => socket.destroyed).length === 1100 - 1024);
    await follower.join();
    await assertUndisturbed(leader, follower);
    await leader.close();
    assert.equal(await leader.finish(), 0);
  });

  it('are bounded by maxMessageSize after the handshake, at the sender too', async () => {
    const [leader, follower] = await world.group({ maxMessageSize: 10_000 }, {});
    const tooLarge = { code: 'MESSAGE_TOO_LARGE', channel: 'Upstream' };
    await assert.rejects(follower.call('work', 'large', 0, Buffer.alloc(20_000)), tooLarge);
    await assert.rejects(follower.call('bytes', 20_000), tooLarge);
    assert.equal((await follower.call('bytes', 9000)).length, 9000);
    assert.deepEqual(world.noted('work'), []);
    await assertUndisturbed(leader, follower);

    await follower.run(
      (_, header) =>
        process
          ._getActiveHandles()
          .find(handle => handle.remotePort)
          .write(header),
      packet('{}', undefined, 2 ** 30),
    );
    await follower.heard('cluster:lost');
    assert.equal(await follower.call('pid'), leader.pid);
  });

  it('are bounded at 64 MiB by default', async () => {
    const [, follower] = await world.group({}, {});
    const send = ({ client }) => client.echo(Buffer.alloc(2 ** 26 + 1));
    await assert.rejects(follower.run(send), { code: 'MESSAGE_TOO_LARGE', message: /67108864/ });
  });
});
