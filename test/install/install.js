// npm run test:install: installs the package as a user would. The git cases install the last commit.
const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');
const { pathToFileURL } = require('node:url');
const { scratch } = require('../support/install');

const root = path.join(__dirname, '../..');
const { version } = require('../../package.json');

/** Without the settings that `npm run` passes down, which name this checkout. */
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^npm_(?!config_(registry|cache))/i.test(name)),
);
const run = (cwd, program, ...args) => execFileSync(program, args, { cwd, env, encoding: 'utf8', stdio: 'pipe' });

describe('installing', () => {
  let tarball;
  const git = `git+${pathToFileURL(root).href}`;
  const pnpm = ['npx', '--yes', 'pnpm@10'];

  before(() => {
    const folder = scratch('tarball');
    run(root, 'npm', 'pack', '--pack-destination', folder);
    tarball = path.join(folder, `cluster-baton-${version}.tgz`);
  });

  const ways = {
    'npm, from the tarball': () => ['npm', 'install', tarball],
    'npm, with no install script and no native add-on': () => [
      'npm',
      'install',
      '--ignore-scripts',
      '--omit=optional',
      tarball,
    ],
    'npm, from git': () => ['npm', 'install', git],
    'pnpm, from the tarball': () => [...pnpm, 'add', tarball],
    'pnpm, from git': project => {
      const commit = run(root, 'git', 'rev-parse', 'HEAD').trim();
      const allowed = `onlyBuiltDependencies:\n  - 'cluster-baton@${git}#${commit}'\n`;
      fs.writeFileSync(path.join(project, 'pnpm-workspace.yaml'), allowed);
      return [...pnpm, 'add', git];
    },
  };
  for (const [name, command] of Object.entries(ways)) {
    it(name, () => {
      const project = scratch('project');
      fs.writeFileSync(path.join(project, 'package.json'), '{ "name": "project", "private": true }');
      fs.cpSync(path.join(__dirname, '../fixtures/install'), project, { recursive: true });
      run(project, ...command(project));
      for (const loader of ['require', 'import'])
        assert.equal(run(project, process.execPath, 'program.js', loader), 'ok\n');
      assert.equal(run(project, 'npx', '--no', '--', 'baton', '--version'), `${version}\n`);
    });
  }

  it('satisfies publint and attw', () => {
    assert.match(run(root, 'npx', 'publint', 'run', '--strict', tarball), /All good/);
    assert.match(run(root, 'npx', 'attw', tarball), /No problems found/);
  });
});
