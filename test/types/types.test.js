const assert = require('node:assert/strict');
const { spawnSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');
const { scratch } = require('../support/install.js');

const root = path.join(__dirname, '../..');

/** A user's project with the build installed in it, and each ES module fixture as CommonJS too. */
function makeProject() {
  const project = scratch('types');
  const installed = path.join(project, 'node_modules/cluster-baton');
  const isDeclaration = file => !/\.(m?js|map)$/.test(file);
  fs.cpSync(path.join(root, 'dist'), path.join(installed, 'dist'), { recursive: true, filter: isDeclaration });
  fs.copyFileSync(path.join(root, 'package.json'), path.join(installed, 'package.json'));
  fs.mkdirSync(path.join(project, 'node_modules/@types'));
  for (const name of ['@types/node', ...Object.keys(require('../../package.json').dependencies)]) {
    fs.symlinkSync(path.join(root, 'node_modules', name), path.join(project, 'node_modules', name), 'junction');
  }
  fs.cpSync(path.join(root, 'test/fixtures/types'), project, { recursive: true });
  for (const file of fs.readdirSync(project).filter(name => name.endsWith('.mts'))) {
    fs.copyFileSync(path.join(project, file), path.join(project, file.replace('.mts', '_as_commonjs.cts')));
  }
  const required = fs.readFileSync(path.join(project, 'required.cts'), 'utf8');
  const imported = required.replace("= require('cluster-baton')", "from 'cluster-baton'");
  fs.writeFileSync(path.join(project, 'imported.mts'), imported);
  return project;
}

describe('types', () => {
  let project;
  before(() => (project = makeProject()));

  for (const { name, compiler, options } of [
    { name: 'TypeScript 7', compiler: 'typescript', options: { module: 'nodenext' } },
    {
      name: 'TypeScript 7 at its strictest',
      compiler: 'typescript',
      options: { module: 'node16', exactOptionalPropertyTypes: true, noUncheckedIndexedAccess: true },
    },
    { name: 'TypeScript 5', compiler: 'typescript-5', options: { module: 'node16' } },
  ]) {
    it(`follow the user's class in CommonJS and ES modules on ${name}`, function () {
      this.timeout(120000);
      const emit = { declaration: true, emitDeclarationOnly: true, outDir: 'out' };
      const compilerOptions = {
        strict: true,
        skipLibCheck: false,
        target: 'es2022',
        lib: ['es2022'],
        types: [],
        ...emit,
        ...options,
      };
      fs.writeFileSync(path.join(project, 'tsconfig.json'), JSON.stringify({ compilerOptions, include: ['*.?ts'] }));
      const tsc = path.join(root, 'node_modules', compiler, 'bin/tsc');
      const env = { ...process.env, NODE_V8_COVERAGE: '' };
      const { status, stdout, stderr } = spawnSync(process.execPath, [tsc], { cwd: project, env, encoding: 'utf8' });
      assert.ok(status === 0, stdout + stderr);
      assert.match(fs.readFileSync(path.join(project, 'out/imported.d.mts'), 'utf8'), /const client/);
    });
  }
});
