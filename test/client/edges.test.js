const assert = require('node:assert/strict');
const { fork } = require('node:child_process');
const { EventEmitter, once } = require('node:events');
const cluster = require('cluster-baton');
const { freePort } = require('../support/ports');
const { until } = require('../support/until');

describe('at the edges', () => {
  let port, clients;
  beforeEach(async () => {
    port = await freePort();
    clients = [];
  });
  afterEach(() => Promise.all(clients.map(cluster.close)));

  function create(Real, options, define = builder => builder) {
    clients.push(define(cluster(Real, { port, ...options })).create());
    return clients.at(-1);
  }

  async function pair(...recipe) {
    const leader = create(...recipe);
    await leader.ready();
    const follower = create(...recipe);
    await follower.ready();
    return [leader, follower];
  }

  it('a leader runs the one-way calls of a follower that exited at once', async () => {
    const lines = [];
    class Log {
      write(line) {
        for (const end = performance.now() + 0.05; performance.now() < end;);
        lines.push(line);
      }
    }
    await create(Log, { isLeader: true }, builder => builder.delegate('write', 'invokeOneway')).ready();
    await once(fork(require.resolve('../fixtures/client/exiting'), [port, 500]), 'exit');
    await until(() => lines.length === 500);
    assert.deepEqual(lines, [...lines.keys()]);
  });

  it("calls that waited on a leader still get the caller's own objects", async () => {
    class Real {
      async add(list, item) {
        return list.push(item);
      }
      async same(value) {
        return value;
      }
    }
    const [client, list, emitter] = [create(Real), [], new EventEmitter()];
    const calls = [client.add(list, 'a'), client.add(list, 'b'), client.same(emitter)];
    emitter.on('changed', () => {});
    assert.deepEqual((await Promise.all(calls)).slice(0, 2), [1, 2]);
    assert.equal(await calls[2], emitter);
    assert.deepEqual(list, ['a', 'b']);
  });

  it('a hung coalesced run takes no more callers once one has given up', async () => {
    let runs = 0;
    class Real {
      async get() {
        return ++runs === 1 ? new Promise(() => {}) : runs;
      }
    }
    const client = create(Real, {}, builder => builder.delegate('get', 'invoke', { coalesce: true }));
    await client.ready();
    const patient = new AbortController();
    const stuck = cluster.withOptions(client, { signal: patient.signal }).get();
    await assert.rejects(cluster.withOptions(client, { timeout: 10 }).get(), { code: 'RESPONSE_TIMEOUT' });
    assert.equal(await client.get(), 2);
    patient.abort();
    await assert.rejects(stuck, { code: 'ABORTED' });
  });

  it('a slow real unSubscribe does not undo the subscribe that follows it', async () => {
    const journal = [];
    class Real {
      async subscribe(_key, listener) {
        await new Promise(setImmediate);
        listener(journal.push('subscribe'));
      }
      async unSubscribe() {
        await new Promise(resolve => setTimeout(resolve, 10));
        journal.push('unSubscribe');
      }
    }
    const client = create(Real);
    await client.ready();
    client.subscribe('k', () => {});
    client.unSubscribe('k');
    await new Promise(resolve => client.subscribe('k', resolve));
    assert.deepEqual(journal, ['subscribe', 'unSubscribe', 'subscribe']);
  });

  it("leaving one subscribe method's subscription does not cancel another's", async () => {
    const journal = [];
    class Real {
      subscribe() {}
      watch() {}
      unSubscribe(key) {
        journal.push(key);
      }
    }
    const client = create(Real, {}, builder => builder.delegate('watch', 'subscribe'));
    await client.ready();
    client.watch('watched', () => {});
    client.subscribe('subscribed', () => {});
    client.unSubscribe('watched');
    client.unSubscribe('subscribed');
    assert.deepEqual(journal, ['subscribed']);
  });

  it('a closing follower takes no share of the pushes without isBroadcast', async () => {
    let push, finish;
    class Real {
      subscribe(_key, listener) {
        push = listener;
      }
      async slow() {
        await new Promise(resolve => (finish = resolve));
      }
    }
    const [leader, follower] = await pair(Real, { isBroadcast: false });
    const heard = [];
    leader.subscribe('k', value => heard.push(value));
    follower.subscribe('k', () => {});
    const closing = Promise.all([follower.slow(), follower.close()]);
    await until(async () => finish && (await cluster.status(leader)).followers[0].subscriptions === 0);
    for (let value = 0; value < 4; value++) push(value);
    finish();
    await closing;
    assert.deepEqual(heard, [0, 1, 2, 3]);
  });

  it('a client that closes right after create finishes its calls, and emits close once', async () => {
    const client = create(
      class extends EventEmitter {
        async get() {
          return 1;
        }
        close() {
          this.emit('close');
        }
      },
    );
    let closes = 0;
    client.on('close', () => closes++);
    assert.deepEqual(await Promise.all([client.get(), client.close()]), [1, undefined]);
    assert.equal(closes, 1);
  });

  it('a push and the event after it keep their order in every role', async () => {
    class Real extends EventEmitter {
      subscribe(_key, listener) {
        this.push = listener;
      }
      async go() {
        this.push(1);
        this.emit('done');
      }
    }
    const both = await pair(Real);
    const orders = both.map(client => {
      const order = [];
      client.on('done', () => order.push('event')).subscribe('k', () => order.push('push'));
      return order;
    });
    await both[1].go();
    for (const order of orders) assert.deepEqual(order, ['push', 'event']);
  });

  it('an error that cannot be read, or a value far past the limit, fails only its call', async () => {
    class Real {
      async fail() {
        throw Object.defineProperty(new Error('odd'), 'body', { enumerable: true, get: () => assert.fail('consumed') });
      }
    }
    const [, follower] = await pair(Real, { maxMessageSize: 2 ** 20 });
    await assert.rejects(follower.fail(), { message: 'odd' });
    const terabyte = Array(2 ** 20).fill('x'.repeat(2 ** 20));
    await assert.rejects(follower.fail(terabyte), { code: 'MESSAGE_TOO_LARGE' });
    await assert.rejects(follower.fail(new Set([terabyte])), { code: 'MESSAGE_TOO_LARGE' });
  });

  it('long registrations that differ only at the end are different subscriptions', async () => {
    class Real {
      subscribe(key, listener) {
        listener(key.at(-1));
      }
    }
    const client = create(Real);
    const first = last => new Promise(resolve => client.subscribe('x'.repeat(20000) + last, resolve));
    assert.deepEqual(await Promise.all([first('a'), first('b')]), ['a', 'b']);
  });

  it('deadlines of different lengths fire in order, and none early', async () => {
    class Real {
      async never() {
        await new Promise(() => {});
      }
    }
    const [, follower] = await pair(Real);
    const start = performance.now();
    const order = [];
    const expire = async timeout => {
      await assert.rejects(cluster.withOptions(follower, { timeout }).never(), { code: 'RESPONSE_TIMEOUT' });
      assert.ok(performance.now() - start >= timeout);
      order.push(timeout);
    };
    await Promise.all([400, 20, 200, 1].map(expire));
    assert.deepEqual(order, [1, 20, 200, 400]);
  });

  it('an error that nobody listens for goes to the logger', async () => {
    class Real {
      fire() {
        throw new Error('unheard');
      }
    }
    const logged = new Promise(error => {
      create(Real, { logger: { info() {}, warn() {}, error } }, builder =>
        builder.delegate('fire', 'invokeOneway'),
      ).fire();
    });
    assert.equal((await logged).message, 'unheard');
  });

  it("an APIClientBase's failing listener is an error event, and the others still run", async () => {
    class Real extends EventEmitter {
      async go() {
        this.emit('went');
      }
    }
    class Api extends cluster.APIClientBase {
      get DataClient() {
        return Real;
      }
      get clusterOptions() {
        return { port };
      }
    }
    const api = new Api({});
    const heard = [];
    clients.push(api);
    api.on('error', error => heard.push(error.message)).on('went', () => assert.fail('sync'));
    api.on('went', async () => assert.fail('async')).on('went', () => heard.push('last'));
    await api._client.go();
    await until(() => heard.length === 3);
    assert.deepEqual(heard, ['sync', 'last', 'async']);
  });
});
