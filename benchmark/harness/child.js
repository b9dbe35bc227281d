// The main module of every forked process: runs the functions that a program exports, when the harness asks.
const program = require(process.argv[2]);

async function run({ id, name, args }) {
  try {
    process.send({ id, value: await program[name](...args) });
  } catch (error) {
    process.send({ id, error: error?.stack ?? String(error) });
  }
}

// Messages that are arrays belong to the program.
process.on('message', message => Array.isArray(message) || run(message));
process.on('disconnect', () => process.exit());
process.send({ id: 0, value: Object.keys(program) });
