const assert = require('node:assert/strict');
const fc = require('fast-check');
const { IdTable } = require('../../dist/protocol/id_table');

describe('the table of calls', () => {
  it('agrees with a Map, across the 32-bit boundary too', () => {
    const steps = fc.array(fc.oneof(fc.constant('add'), fc.nat(40)), { maxLength: 600, size: 'max' });
    const property = fc.property(fc.constantFrom(0, 2 ** 32 - 50), steps, (last, all) => {
      const [table, model] = [new IdTable(), new Map()];
      for (const step of all) {
        if (step === 'add') table.add(model.set(++last, { id: last }).get(last));
        else {
          assert.equal(table.get(last - step), model.get(last - step));
          assert.equal(table.take(last - step), model.get(last - step));
          model.delete(last - step);
        }
        assert.equal(table.size, model.size);
      }
      assert.deepEqual(new Set(table.all()), new Set(model.values()));
    });
    fc.assert(property, { seed: 1 });
  });
});
