const stateConformance = require('../state/conformance');
const { useRedis } = require('./support');

describe('on Redis', () => {
  const redis = useRedis();
  stateConformance('a store', redis.newPlace);
});
