const assert = require('node:assert/strict');
const { execFile } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { promisify } = require('node:util');

const root = path.join(__dirname, '..');
const read = file => fs.readFileSync(path.join(root, file), 'utf8');
const filesIn = (folder, ending) =>
  fs
    .readdirSync(path.join(root, folder), { recursive: true })
    .filter(file => file.endsWith(ending))
    .map(file => path.join(folder, file));
const pages = ['README.md', 'CONTRIBUTING.md', 'CHANGELOG.md', 'benchmark/README.md', ...filesIn('docs', '.md')];

function examples(language) {
  return pages
    .filter(page => !page.startsWith('benchmark'))
    .flatMap(page =>
      [...read(page).matchAll(new RegExp(`^\`\`\`${language}\\r?\\n(.*?)^\`\`\``, 'gms'))].map(([, code], i) => ({
        name: `${path.basename(page, '.md')}-${i + 1}`,
        code,
      })),
    );
}

describe('the docs', () => {
  let project;

  before(() => {
    project = fs.mkdtempSync(path.join(os.tmpdir(), 'baton-docs-'));
    // The examples find this package in the nearer folder, and whatever else they use in the farther one.
    fs.mkdirSync(path.join(project, 'app/node_modules'), { recursive: true });
    fs.symlinkSync(path.join(root, 'node_modules'), path.join(project, 'node_modules'), 'junction');
    fs.symlinkSync(root, path.join(project, 'app/node_modules/cluster-baton'), 'junction');
  });
  after(() => fs.rmSync(project, { recursive: true }));

  function node(cwd, ...args) {
    const options = { cwd, env: { ...process.env, TMPDIR: cwd }, timeout: 25000 };
    return promisify(execFile)(process.execPath, args, options).catch(error =>
      assert.fail(error.message + error.stdout),
    );
  }

  function folderFor(name) {
    const folder = path.join(project, 'app', name);
    fs.mkdirSync(folder);
    return folder;
  }

  for (const { name, code } of examples('js')) {
    it(`have an example that runs: ${name}`, async () => {
      const folder = folderFor(name);
      fs.writeFileSync(path.join(folder, 'example.js'), code);
      assert.equal((await node(folder, 'example.js')).stderr, '');
    });
  }

  it('have TypeScript examples that type-check', () => {
    const folder = folderFor('types');
    const files = examples('ts').map(
      ({ name, code }) => (fs.writeFileSync(path.join(folder, `${name}.mts`), code), `${name}.mts`),
    );
    const compilerOptions = {
      strict: true,
      noEmit: true,
      module: 'nodenext',
      target: 'es2023',
      types: ['node'],
      skipLibCheck: true,
    };
    fs.writeFileSync(path.join(folder, 'tsconfig.json'), JSON.stringify({ compilerOptions, files }));
    assert.ok(files.length > 0);
    return node(folder, path.join(root, 'node_modules/typescript/bin/tsc'));
  });

  it('link only to files and headings that exist', () => {
    const anchor = heading =>
      heading
        .toLowerCase()
        .replace(/[^\w\- ]/g, '')
        .trim()
        .replaceAll(' ', '-');
    const broken = pages.flatMap(page =>
      [
        ...read(page)
          .replace(/^```.*?^```/gms, '')
          .matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)/g),
      ]
        .filter(([, target, fragment]) => {
          const file = target ? path.join(path.dirname(page), target) : page;
          if (!fs.existsSync(path.join(root, file))) return true;
          return (
            fragment && ![...read(file).matchAll(/^#+ (.*)/gm)].some(([, heading]) => anchor(heading) === fragment)
          );
        })
        .map(([link]) => `${page} ${link}`),
    );
    assert.deepEqual(broken, []);
  });

  it('have an entry for every error code', () => {
    const text = pages.map(read).join();
    const codes = filesIn('lib', '.ts').flatMap(file =>
      [...read(file).matchAll(/(?:Error|refuse|refusal|fail\w*)\(\s*'([A-Z][A-Z_]+)'/g)].map(([, code]) => code),
    );
    assert.ok(codes.length > 30);
    assert.deepEqual(
      [...new Set(codes)].filter(code => !text.includes(`\`${code}\``)),
      [],
    );
  });
});
