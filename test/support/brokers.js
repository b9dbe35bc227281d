const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { freePort } = require('./ports');
const { need, startNats, startRedis, startServer, which } = require('./servers');

const POSTGRES_HOME = '/usr/lib/postgresql';
const POSTGRES_FOLDERS = fs.existsSync(POSTGRES_HOME)
  ? fs.readdirSync(POSTGRES_HOME).map(version => path.join(POSTGRES_HOME, version, 'bin'))
  : [];

/** Mosquitto and PostgreSQL will not run as root, so others may read the folder. It goes when the process exits. */
function scratchFolder(name) {
  scratchFolder.root ??= (() => {
    const root = fs.mkdtempSync(path.join(os.tmpdir(), 'baton-brokers-'));
    fs.chmodSync(root, 0o755);
    process.once('exit', () => fs.rmSync(root, { recursive: true, force: true }));
    return root;
  })();
  const folder = fs.mkdtempSync(path.join(scratchFolder.root, `${name}-`));
  fs.chmodSync(folder, 0o755);
  return folder;
}

let made;
/**
 * PEM files: an authority `ca`; signed by it `server` (for 127.0.0.1), `misnamed` (for localhost only) and `client`;
 * and an unrelated authority `stranger`. Each is `{ crt, key }`.
 */
function certificates() {
  if (made) return made;
  const folder = scratchFolder('pem');
  const make = (name, ...more) => {
    const [crt, key] = ['crt', 'key'].map(type => path.join(folder, `${name}.${type}`));
    const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'.split(' ');
    execFileSync('openssl', [...request, '-subj', `/CN=${name}`, '-out', crt, '-keyout', key, ...more], {
      stdio: 'pipe',
    });
    fs.chmodSync(key, 0o644);
    return { crt, key };
  };
  const ca = make('ca');
  const signed = (name, names) =>
    make(
      name,
      '-CA',
      ca.crt,
      '-CAkey',
      ca.key,
      '-addext',
      'basicConstraints=CA:FALSE',
      '-addext',
      `subjectAltName=${names}`,
    );
  return (made = {
    ca,
    stranger: make('stranger'),
    server: signed('server', 'IP:127.0.0.1'),
    misnamed: signed('misnamed', 'DNS:localhost'),
    client: signed('client', 'DNS:client'),
  });
}

/*
 * Each starter takes `{ user, password, tls, settings }`. `tls` is the server's `{ crt, key }`, and makes it demand a
 * client certificate too. `settings` are more lines or arguments in the broker's own terms.
 */

function redis({ user, password, tls, settings = [] }) {
  const account = user ? ['--user', 'default', 'off', '--user', user, 'on', `>${password}`, '&*', '+@all'] : [];
  if (!tls) return startRedis([...account, ...settings]);
  return freePort().then(async port => {
    const files = ['--tls-cert-file', tls.crt, '--tls-key-file', tls.key, '--tls-ca-cert-file', certificates().ca.crt];
    const server = await startRedis([...account, '--port', '0', '--tls-port', `${port}`, ...files, ...settings]);
    return Object.assign(server, { port });
  });
}

function nats({ user, password, tls, settings = [] }) {
  const file = path.join(scratchFolder('nats'), 'nats.conf');
  const lines = [
    user && `authorization { user: "${user}", password: ${JSON.stringify(password)} }`,
    tls && `tls { cert_file: "${tls.crt}", key_file: "${tls.key}", ca_file: "${certificates().ca.crt}", verify: true }`,
    ...settings,
  ];
  fs.writeFileSync(file, lines.filter(Boolean).join('\n'));
  return startNats(['-c', file]);
}

async function mqtt({ user, password, tls, settings = [] }) {
  const port = await freePort();
  const folder = scratchFolder('mosquitto');
  const [file, passwords] = ['mosquitto.conf', 'passwords'].map(name => path.join(folder, name));
  if (user) {
    execFileSync('mosquitto_passwd', ['-c', '-b', passwords, user, password]);
    fs.chmodSync(passwords, 0o644);
  }
  const lines = [
    `listener ${port} 127.0.0.1`,
    user ? `password_file ${passwords}` : 'allow_anonymous true',
    tls && `certfile ${tls.crt}\nkeyfile ${tls.key}\ncafile ${certificates().ca.crt}\nrequire_certificate true`,
    ...settings,
  ];
  fs.writeFileSync(file, `${lines.filter(Boolean).join('\n')}\n`);
  const server = await startServer(which('mosquitto'), ['-c', file], /mosquitto version \S+ running/);
  return Object.assign(server, { port, close: () => server.stop() });
}

let emptyDatabase;
async function postgres({ user, password, tls, settings = [] }) {
  const id = flag => Number(execFileSync('id', [flag, 'nobody']));
  const owner = process.getuid() === 0 ? { uid: id('-u'), gid: id('-g') } : {};
  const ownedFolder = () => {
    const folder = scratchFolder('postgres');
    if (owner.uid) fs.chownSync(folder, owner.uid, owner.gid);
    fs.chmodSync(folder, 0o700);
    return folder;
  };
  const program = name => which(name, POSTGRES_FOLDERS);
  const run = (file, args, input) => execFileSync(file, args, { ...owner, cwd: os.tmpdir(), input, stdio: 'pipe' });
  if (!emptyDatabase) {
    emptyDatabase = ownedFolder();
    run(program('initdb'), ['-D', emptyDatabase, '-U', 'postgres', '-E', 'UTF8', '--locale=C', '--no-sync']);
  }
  const data = ownedFolder();
  run('cp', ['-a', `${emptyDatabase}/.`, data]);
  if (user) {
    const sql = `CREATE ROLE "${user}" LOGIN PASSWORD '${password.replaceAll("'", "''")}'\n`;
    run(program('postgres'), ['--single', '-F', '-D', data, 'postgres'], sql);
  }
  const rule = [tls ? 'hostssl' : 'host', 'all all 127.0.0.1/32', user ? 'scram-sha-256' : 'trust'];
  fs.writeFileSync(path.join(data, 'pg_hba.conf'), `${rule.join(' ')} ${tls ? 'clientcert=verify-ca' : ''}\n`);
  const port = await freePort();
  const all = [`port=${port}`, 'listen_addresses=127.0.0.1', 'unix_socket_directories=', 'fsync=off', ...settings];
  if (tls) {
    // The server insists on a key that only it can read.
    run('install', ['-m', '600', tls.key, path.join(data, 'server.key')]);
    all.push('ssl=on', `ssl_cert_file=${tls.crt}`, `ssl_ca_file=${certificates().ca.crt}`);
  }
  const args = ['-D', data, ...all.flatMap(setting => ['-c', setting])];
  const server = await startServer(program('postgres'), args, /ready to accept connections/, { ...owner, cwd: data });
  // SIGQUIT is PostgreSQL's crash: every process dies at once. After SIGKILL its sessions would live on.
  const { stop } = server;
  const crash = (signal = 'SIGQUIT') => stop(signal);
  const close = () => crash().then(() => fs.rmSync(data, { recursive: true, force: true }));
  return Object.assign(server, { port, stop: crash, close });
}

const BROKERS = {
  redis: { start: redis, program: 'redis-server', scheme: 'rpm+redis' },
  nats: { start: nats, program: 'nats-server', scheme: 'rpm+nats' },
  mqtt: { start: mqtt, program: 'mosquitto', scheme: 'rpm+mqtt' },
  postgres: { start: postgres, program: 'postgres', scheme: 'rpm+pgsql' },
};

/** Like `need`, by the kind of broker. */
const needBroker = (context, kind) => need(context, BROKERS[kind].program, POSTGRES_FOLDERS);

/** A broker on a free loopback port. `busUrl(changes)` is a bus URL that gets in, unless `changes` spoil it. */
async function startBroker(kind, options = {}) {
  const server = await BROKERS[kind].start(options);
  const busUrl = (changes = {}) => {
    const { ca, client } = options.tls ? certificates() : {};
    const { scheme, user, password, port, path, query } = {
      scheme: BROKERS[kind].scheme,
      port: server.port,
      user: kind === 'postgres' ? 'postgres' : undefined,
      path: kind === 'postgres' ? '/postgres' : '/shop',
      query: options.tls && { ca: ca.crt, ...client },
      ...options,
      ...changes,
    };
    const account = [user ?? '', ...(password ? [password] : [])].map(encodeURIComponent).join(':');
    return `${scheme}://${account && `${account}@`}127.0.0.1:${port}${path}${query ? `?${new URLSearchParams(query)}` : ''}`;
  };
  return Object.assign(server, { busUrl });
}

module.exports = { KINDS: Object.keys(BROKERS), certificates, needBroker, scratchFolder, startBroker };
