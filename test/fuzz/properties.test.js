const fc = require('fast-check');
const properties = require('./properties');

describe('properties of the protocol', () => {
  for (const [name, property] of Object.entries(properties))
    it(name, () => fc.assert(property, { seed: 1, numRuns: 300 }));
});
