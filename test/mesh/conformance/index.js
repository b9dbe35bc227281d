const { useMesh } = require('../support');

/** What every kind of mesh must do. `newPlace` is described in ../support.js. */
module.exports = function conformance(title, newPlace, { hasQueues = true } = {}) {
  describe(title, () => {
    const mesh = useMesh(newPlace);
    describe('peers', () => require('./peers')(mesh));
    describe('messages', () => require('./messages')(mesh));
    describe('failover', () => require('./failover')(mesh));
    if (hasQueues) describe('queues', () => require('./queues')(mesh));
  });
};
