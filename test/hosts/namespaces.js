// Three hosts and Redis, each in a network namespace of its own, with a partition. Needs Linux, root and iproute2.
// Usage: node test/hosts/namespaces.js
const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { startServer, which } = require('../support/servers');
const { partition } = require('./partition');
const { DURABLE } = require('./support');

/** An address for documentation, on a bridge that leads nowhere else. */
const REDIS = '192.0.2.1';
const ip = command => execFileSync(which('ip'), command.split(' '));
const made = [];

function namespace(role) {
  const name = `baton-${process.pid}-${role}`;
  ip(`netns add ${name}`);
  made.push(name);
  ip(`-n ${name} link set lo up`);
  return name;
}

function host(hub, folder, number) {
  const name = namespace(number);
  ip(`-n ${hub} link add port${number} type veth peer name eth0 netns ${name}`);
  ip(`-n ${hub} link set port${number} master bridge0 up`);
  ip(`-n ${name} address add 192.0.2.${10 + number}/24 dev eth0`);
  ip(`-n ${name} link set eth0 up`);
  const env = { TMPDIR: fs.mkdtempSync(path.join(folder, 'host-')) };
  return {
    url: `redis://${REDIS}`,
    // No scope: each host has its own loopback interface, and so its own leader.
    options: {},
    forkOptions: { execPath: which('ip'), execArgv: ['netns', 'exec', name, process.execPath], env },
    // The cable stays plugged in, so packets vanish and neither side is told.
    cut: () => ip(`-n ${hub} link set port${number} nomaster`),
    heal: () => ip(`-n ${hub} link set port${number} master bridge0`),
  };
}

async function main() {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'baton-namespaces-'));
  process.on('exit', () => {
    for (const name of made) ip(`netns delete ${name}`);
    fs.rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
  });
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

  const hub = namespace('hub');
  ip(`-n ${hub} link add bridge0 type bridge`);
  ip(`-n ${hub} address add ${REDIS}/24 dev bridge0`);
  ip(`-n ${hub} link set bridge0 up`);
  const hosts = [1, 2, 3].map(number => host(hub, folder, number));
  const settings = ['--bind', REDIS, '--protected-mode', 'no', '--dir', folder, ...DURABLE];
  const redis = await startServer(
    which('ip'),
    ['netns', 'exec', hub, which('redis-server'), ...settings],
    /Ready to accept/i,
  );
  process.on('exit', () => redis.child.kill('SIGKILL'));
  const times = await partition(hosts).finally(() => redis.stop());
  console.log('every write is there exactly once, and all replicas agree. In ms after the cut:', times);
  assert.ok(times.expired < 10_000 && times.redelivered < 10_000, 'the host was not given up within 10 s');
}

void main();
