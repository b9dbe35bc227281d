// The main module of every forked process: runs the functions that a program exports, when the harness asks.
const program = require(process.argv[2]);

process.on('message', async ({ id, name, args }) => {
  try {
    process.send({ id, value: await program[name](...args) });
  } catch (error) {
    process.send({ id, error: error?.stack ?? String(error) });
  }
});
process.on('disconnect', () => process.exit());
process.send({ id: 0, value: Object.keys(program) });
