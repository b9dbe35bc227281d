const { usePlace } = require('../support');

/**
 * What every back end must do. `newPlace()` gives `{ url, options?, close? }` for a store that nobody has opened yet.
 * With `oneProcess`, the tests that need other processes or a restart are left out.
 */
module.exports = function conformance(title, newPlace, { oneProcess = false } = {}) {
  describe(title, () => {
    for (const part of ['tree', 'model', 'peers', 'documents', ...(oneProcess ? [] : ['failover'])]) {
      describe(part, () => require(`./${part}`)(usePlace(newPlace)));
    }
  });
};
