const meshConformance = require('../mesh/conformance');
const stateConformance = require('../state/conformance');
const { newHost, useRedis } = require('./support');

describe('on Redis', () => {
  const redis = useRedis();
  stateConformance('a store', redis.newPlace);
  meshConformance('a mesh whose peers are spread over three hosts', () => {
    const hosts = [newHost(), newHost(), newHost()];
    return { url: redis.newPlace().url, optionsOf: peer => hosts[peer % hosts.length] };
  });
});
