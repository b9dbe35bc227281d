const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');

const lib = path.join(__dirname, '../lib');

/** A part may import only from parts on an earlier line. */
const LAYERS = [
  ['errors', 'time', 'process_state'],
  ['optional', 'protocol'],
  ['transport', 'host', 'redis_url'],
  ['leader', 'follower', 'redis'],
  ['client'],
  ['api_client_base'],
  ['index'],
  ['bus', 'state'],
  ['mesh', 'browser'],
  ['gateway'],
  ['cli'],
];
const CORE = ['protocol', 'transport', 'host', 'leader', 'follower', 'client'];
const FEATURES = ['bus', 'state', 'mesh', 'gateway', 'browser'];

const partOf = file => path.relative(lib, file).split(/[\\/.]/)[0];
const layerOf = part => LAYERS.findIndex(layer => layer.includes(part));

const imports = fs
  .readdirSync(lib, { recursive: true })
  .filter(file => /\.m?ts$/.test(file))
  .map(file => path.join(lib, file))
  .flatMap(file =>
    [...fs.readFileSync(file, 'utf8').matchAll(/(?:from |require\(|import\()'(\.[^']+\.js)'/g)].map(([, target]) => ({
      file: path.relative(lib, file),
      from: partOf(file),
      to: partOf(path.resolve(path.dirname(file), target)),
    })),
  )
  .filter(({ from, to }) => from !== to);

describe('imports', () => {
  it('run one way', () => {
    assert.ok(imports.length > 50);
    assert.deepEqual(
      imports.filter(({ from, to }) => layerOf(to) < 0 || layerOf(to) >= layerOf(from)),
      [],
    );
  });

  it('take features to the core through its public entry only', () => {
    assert.deepEqual(
      imports.filter(({ from, to }) => FEATURES.includes(from) && CORE.includes(to)),
      [],
    );
  });

  it('leave the features, the drivers and the rarely needed packages out of the root entry', () => {
    const program = `require(${JSON.stringify(path.dirname(lib))}); console.log(Object.keys(require.cache).join('\\n'))`;
    const loaded = execFileSync(process.execPath, ['-e', program], { encoding: 'utf8' }).replaceAll('\\', '/');
    assert.match(loaded, /dist\/client\//);
    assert.doesNotMatch(
      loaded,
      /dist\/(bus|state|mesh|gateway|cli)\/|node_modules\/(egg-logger|serialize-json|lmdb|ws|@redis)\//,
    );
  });
});
