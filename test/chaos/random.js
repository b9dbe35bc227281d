const { createHash } = require('node:crypto');

/** Choices that depend on the seed alone. */
function seeded(seed) {
  let count = 0;
  const below = limit => createHash('sha1').update(`${seed} ${count++}`).digest().readUInt32BE() % limit;
  return { below, pick: list => list[below(list.length)] };
}

module.exports = { seeded };
