const assert = require('node:assert/strict');
const { promisify } = require('node:util');
const cluster = require('cluster-baton');

describe('a method that the types offer', () => {
  class Parent {
    async inherited() {
      return 'inherited';
    }
    inheritedField = async () => {};
  }
  class Real extends Parent {
    arrow = async key => key;
    plainArrow = (key, other) => Promise.resolve([key, other]);
    promisified = promisify(setTimeout);
    constructor() {
      super();
      this.bound = this.inherited.bind(this);
    }
    returnsPromise() {
      return Promise.resolve('promised');
    }
    subscribe() {}
  }

  it('works, or throws an error that names the fix', async () => {
    const client = cluster(Real, { port: 0 }).create();
    try {
      for (const target of [client, cluster.withOptions(client, {})]) {
        assert.equal(await target.inherited(), 'inherited');
        assert.equal(target.unSubscribe('key'), undefined);
        assert.throws(() => target.returnsPromise(), {
          code: 'NOT_DELEGATED',
          message: /delegate\('returnsPromise'\)/,
        });
        for (const name of ['arrow', 'plainArrow', 'promisified', 'bound', 'inheritedField']) {
          assert.throws(() => target[name](), { code: 'NOT_DELEGATED', message: /declare it as a method/ });
        }
      }
    } finally {
      await client.close();
    }
  });
});
