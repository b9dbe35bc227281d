const assert = require('node:assert/strict');
const { execFile } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { promisify } = require('node:util');

const root = path.join(__dirname, '../..');
const readJson = file => JSON.parse(fs.readFileSync(file, 'utf8'));
let workspace;
let packing;

/** A new folder outside the checkout, so that nothing in it resolves to our node_modules. Removed at exit. */
function scratch(name) {
  if (!workspace) {
    workspace = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), 'baton-apps-')));
    process.once('exit', () => fs.rmSync(workspace, { recursive: true, force: true }));
  }
  return fs.mkdtempSync(path.join(workspace, `${name}-`));
}

async function npm(cwd, ...args) {
  // npm itself is not under test, so it records no coverage.
  const env = { ...process.env, NODE_V8_COVERAGE: '' };
  const { stdout } = await promisify(execFile)('npm', [...args, '--prefix', cwd, '--loglevel=error'], { cwd, env });
  return stdout;
}

/** Packs a copy that has no scripts: npm 10 runs `prepare` despite --ignore-scripts, rewriting dist under other tests. */
async function pack() {
  const folder = scratch('pack');
  const manifest = { ...readJson(path.join(root, 'package.json')), scripts: undefined };
  fs.writeFileSync(path.join(folder, 'package.json'), JSON.stringify(manifest));
  fs.cpSync(path.join(root, 'dist'), path.join(folder, 'dist'), { recursive: true });
  const [{ filename }] = JSON.parse(await npm(folder, 'pack', '--json'));
  return path.join(folder, filename);
}

/** The packed build as a dependency specifier. It is packed once per run. */
async function tarball() {
  return `file:${await (packing ??= pack())}`;
}

/**
 * Installs `dependencies` in a scratch project and returns its folder. Every `cluster-client` in it is this build,
 * or else the version of the real package that `clusterClient` names.
 */
async function install(name, dependencies, clusterClient) {
  const project = scratch(name);
  const manifest = {
    name,
    private: true,
    dependencies,
    overrides: { 'cluster-client': clusterClient ?? (await tarball()) },
  };
  fs.writeFileSync(path.join(project, 'package.json'), JSON.stringify(manifest));
  await npm(project, 'install', '--prefer-offline', '--ignore-scripts', '--no-audit', '--no-fund');

  const { packages } = readJson(path.join(project, 'package-lock.json'));
  const copies = Object.keys(packages).filter(folder => folder.endsWith('node_modules/cluster-client'));
  assert.ok(copies.length > 0, `nothing in ${name} depends on cluster-client`);
  const expected = clusterClient ? 'cluster-client' : 'cluster-baton';
  for (const copy of copies) assert.equal(readJson(path.join(project, copy, 'package.json')).name, expected);
  return project;
}

/** An environment with none of the user's proxies, credentials or settings, whose home and temp folder is `folder`. */
function bareEnv(folder, more = {}) {
  // Unset by name, so that it also holds where it is laid over process.env.
  const unset = Object.fromEntries(Object.keys(process.env).map(name => [name, undefined]));
  const { PATH, NODE_V8_COVERAGE } = process.env;
  return { ...unset, PATH, NODE_V8_COVERAGE, HOME: folder, TMPDIR: folder, ...more };
}

module.exports = { scratch, tarball, install, bareEnv };
