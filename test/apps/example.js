const { execFile } = require('node:child_process');
const path = require('node:path');
const { promisify } = require('node:util');
const { bareEnv, scratch } = require('../support/install');

const root = path.join(__dirname, '../..');

/** Runs a Node program from the checkout, in a scope of its own, and resolves to its output if it exits with 0. */
async function runNode(args, env = {}) {
  const home = scratch('run');
  const options = { cwd: root, env: bareEnv(home, { CLUSTER_BATON_SCOPE: home, ...env }), timeout: 25000 };
  try {
    return await promisify(execFile)(process.execPath, args, options);
  } catch (error) {
    throw new Error(`${error.message}\n${error.stdout}`, { cause: error });
  }
}

module.exports = { runNode };
