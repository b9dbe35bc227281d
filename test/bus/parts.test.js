const assert = require('node:assert/strict');
const path = require('node:path');
const { inspect } = require('node:util');
const fc = require('fast-check');
const { labelOf, parseAddress } = require('../../dist/bus/address');
const { subjectOf, topicOf } = require('../../dist/bus/brokers/nats_subject');
const { TopicTrie } = require('../../dist/bus/trie');
const { parseUrl, redisEndpoint, redisOptions } = require('../../dist/redis_url');
const { matches } = require('./helpers');

const sorted = texts => texts.toSorted((a, b) => (a < b ? -1 : 1));
const SEEDED = { seed: 1, numRuns: 500 };
const levelsFrom = (...levels) =>
  fc.array(fc.constantFrom(...levels), { minLength: 1, maxLength: 3 }).map(l => l.join('/'));

describe('bus topic trie', () => {
  const topic = levelsFrom('a', 'b', '', '$s');
  const pattern = fc.oneof(
    fc.constant('#'),
    fc.tuple(levelsFrom('a', 'b', '', '$s', '+'), fc.constantFrom('', '/#')).map(parts => parts.join('')),
  );
  const trieOf = (added, deleted = []) => {
    const trie = new TopicTrie();
    for (const each of added) trie.set(each, `=${each}`);
    for (const each of deleted) trie.delete(each);
    return trie;
  };
  const patterns = fc.uniqueArray(pattern, { maxLength: 30, size: 'max' });

  it('agrees with the plain rule, after any additions and deletions', () => {
    const property = fc.property(patterns, patterns, topic, (added, deleted, name) => {
      const expected = added.filter(each => !deleted.includes(each) && matches(each, name)).map(each => `=${each}`);
      assert.deepEqual(sorted(trieOf(added, deleted).match(name)), sorted(expected));
    });
    fc.assert(property, SEEDED);
  });

  it('finds each of many siblings, as they come and go', () => {
    const levels = Array.from({ length: 5000 }, (_, n) => `u${n}`);
    const trie = trieOf(levels.slice(0, 2000), levels.slice(0, 1000));
    for (const level of levels.slice(2000, 4000)) trie.set(level, `=${level}`);
    assert.deepEqual(
      levels.flatMap(level => trie.match(level)),
      levels.slice(1000, 4000).map(level => `=${level}`),
    );
  });

  it('finds the patterns within a pattern, as the inverse of matching', () => {
    const property = fc.property(patterns, pattern, topic, (added, outer, name) => {
      const inner = added.filter(each => trieOf([outer]).match(each).length > 0);
      assert.deepEqual(sorted(trieOf(added).within(outer)), sorted(inner.map(each => `=${each}`)));
      for (const each of inner) assert.ok(!matches(each, name) || matches(outer, name));
    });
    fc.assert(property, SEEDED);
  });
});

describe('bus NATS subjects', () => {
  it('are legal, and lead back to the topic', () => {
    const unit = fc.constantFrom('/', '.', '%', '2', 'E', '5', '>', ' ', '\u00a0', '\ufeff', '語');
    const property = fc.property(fc.string({ unit, minLength: 1 }), topic => {
      for (const token of subjectOf(topic).split('.')) assert.match(token, /^(?!>$)\S+$/);
      assert.equal(topicOf(subjectOf(topic)), topic);
    });
    fc.assert(property, { ...SEEDED, numRuns: 3000 });
  });

  it('leave other programs’ percent signs alone', () => assert.equal(topicOf('a.%41.%FF'), 'a/%41/%FF'));
});

describe('bus URLs', () => {
  it('have the standard ports, and labels without credentials', () => {
    const labels = {
      'spm:one': 'spm:one',
      'MPM:one': 'mpm:one',
      'rpm+redis://x:pw@Host/shop/more': 'redis://host:6379/shop',
      'rpm+redis://host/': 'redis://host:6379',
      'rpm+redis://host/2': 'redis://host:6379/2',
      ' redis://host/2\n': 'redis://host:6379',
      'rediss://[::1]:7000/2?prefix=shop': 'redis://[::1]:7000/shop',
      'rpm+nats://host/shop': 'nats://host:4222/shop',
      'nats://token@host': 'nats://host:4222',
      'rpm+mqtt://host': 'mqtt://host:1883',
      'rpm+mqtt://host?tls=true': 'mqtt://host:8883',
      'mqtt://host?tls=false': 'mqtt://host:1883',
      'mqtts://host/shop': 'mqtt://host:8883/shop',
      'rpm+pgsql://u:pw@host/db': 'postgres://host:5432/db',
      'postgresql://host/my%20db?sslmode=disable': 'postgres://host:5432/my db',
    };
    for (const [url, label] of Object.entries(labels)) assert.equal(labelOf(parseAddress(url)), label);
  });

  it('verify the server unless told not to', () => {
    assert.deepEqual(parseAddress('nats://h?tls=1').tls, { verify: true });
    assert.deepEqual(parseAddress('rediss://h?verify=false').tls, { verify: false });
    const { tls } = parseAddress('postgres://h/db?sslmode=require&sslrootcert=ca.pem');
    assert.deepEqual(tls, { verify: true, ca: path.resolve('ca.pem') });
  });

  it('become options for the Redis driver', () => {
    assert.deepEqual(redisOptions(redisEndpoint(parseUrl('redis://a%40b:p%2Fw@host/7'))), {
      socket: { host: 'host', port: 6379, tls: false },
      username: 'a@b',
      password: 'p/w',
      database: 7,
    });
  });

  it('are refused with the cause, and never quoted', () => {
    const problems = {
      spm: /not of the form/,
      'amqp://u:hunter2@h': /must start with/,
      'redis://u:hunter2/x@h': /percent-encode/,
      'nats://u:12/hunter2@h': /percent-encode/,
      'nats://u:12#hunter2@h': /percent-encode/,
      'nats://u:12?hunter2@h': /unknown query option/,
      'redis://u:hunter2%@h': /stray % in its password/,
      'redis://:hunter2@h/shop': /database number/,
      'rediss://h?tls=false': /both asks for TLS/,
      'postgres://h/db?tls=true&sslmode=disable': /both asks for TLS/,
      'mqtt://h?tls=maybe': /true or false/,
      'mqtt://h?key=k.pem': /both key and crt/,
      'mqtt://h/a+b': /prefix/,
      'mqtt:shop': /names no host/,
      'postgres://u:hunter2@h': /database name/,
      'postgres://h/db?sslmode=sure': /sslmode/,
      'mpm://u:hunter2@h': /nothing more/,
    };
    for (const [url, message] of Object.entries(problems)) {
      assert.throws(() => parseAddress(url), { code: 'BAD_URL', message }, url);
      assert.throws(
        () => parseAddress(url),
        error => !inspect(error).includes('hunter2'),
      );
    }
  });
});
