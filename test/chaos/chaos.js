const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');
const { isDeepStrictEqual } = require('node:util');
const { freePort } = require('../support/ports');
const { Child } = require('../support/processes');
const { until } = require('../support/until');
const { audit } = require('./audit');
const { seeded } = require('./random');

const WORKER = require.resolve('../fixtures/chaos/worker');
/** Two channels on one port, so that grants are made and outlive their holders too. */
const CHANNELS = ['red', 'blue'];
const PROCESSES = 8;
/** No fault is dealt while fewer are under load. */
const FEWEST = 6;
const FAULTS = ['kill', 'kill', 'pause', 'pause', 'exit', 'reopen', 'reopen', 'resign'];
const SETTLE_TIME = 20_000;

function tally(values) {
  const counts = {};
  for (const value of values) counts[value] = (counts[value] ?? 0) + 1;
  return counts;
}

/** The pid that a worker last attached to. */
function leaderOf(worker, channel) {
  return worker.told('leader').findLast(told => told.channel === channel)?.pid;
}

/** Deals faults to a group of processes. They overlap: the next one does not wait for recovery from the last. */
class Chaos {
  #random;
  #env;
  #folder = fs.mkdtempSync(path.join(os.tmpdir(), 'baton-chaos-'));
  #journalFile = path.join(this.#folder, 'journal');
  #everyone = [];
  #loaded = new Set();
  #killed = new Set();
  /** Those in the middle of a close or a handover, which are asked for no other. */
  #occupied = new Set();
  #underway = new Set();
  #dealt = [];
  #problems = [];

  constructor(seed, port) {
    this.#random = seeded(seed);
    this.#env = { TMPDIR: this.#folder, CHAOS_FOLDER: this.#folder, NODE_CLUSTER_CLIENT_PORT: port };
    for (const file of ['journal', ...CHANNELS]) fs.writeFileSync(path.join(this.#folder, file), '');
  }

  async run(faults, seconds) {
    try {
      for (let count = 0; count < PROCESSES; count++) this.#start();
      await this.#settle('the first processes to start');
      const deadline = performance.now() + seconds * 1000;
      while (this.#dealt.length < faults && performance.now() < deadline) {
        await until(() => this.#loaded.size >= FEWEST, 'processes to restart');
        this.#deal();
        await sleep(this.#random.below(100));
      }
      await this.#settle('every close, handover and restart to finish');
      await this.#finale();
    } catch (error) {
      this.#problems.push(error.message);
    }
    await Promise.all(this.#everyone.map(worker => this.#kill(worker)));
    const result = this.#result();
    fs.rmSync(this.#folder, { recursive: true });
    return result;
  }

  #deal() {
    const { below, pick } = this.#random;
    const [fault, channel, wantsLeader, index, ms] = [
      pick(FAULTS),
      pick(CHANNELS),
      below(3) > 0,
      below(840),
      below(300),
    ];
    const isGraceful = fault !== 'kill' && fault !== 'pause';
    const targets = [...this.#loaded].filter(worker => !(isGraceful && this.#occupied.has(worker)));
    const worker =
      (wantsLeader && targets.find(one => leaderOf(one, channel) === one.pid)) || targets[index % targets.length];
    if (!worker) return;
    this.#dealt.push(fault);
    if (isGraceful) this.#occupied.add(worker);
    const work = {
      kill: () => this.#kill(worker),
      pause: () => (worker.pause(), sleep(ms).then(() => worker.resume())),
      exit: () => this.#exit(worker),
      reopen: () => worker.run(({ close, open }, channel) => close(channel).then(() => open(channel)), channel),
      resign: () => worker.run(({ resign }, channel) => resign(channel), channel),
    }[fault]();
    if (fault === 'kill' || fault === 'exit') this.#start();
    this.#track(
      worker,
      work.finally(() => isGraceful && this.#occupied.delete(worker)),
    );
  }

  #track(worker, work) {
    this.#underway.add(work);
    void work
      .catch(error => this.#killed.has(worker) || this.#problems.push(error.message))
      .finally(() => this.#underway.delete(work));
  }

  #settle(what) {
    return until(() => this.#underway.size === 0, what, SETTLE_TIME);
  }

  #start() {
    const worker = new Child(WORKER, { args: [this.#random.below(2 ** 32)], env: this.#env });
    const channels = this.#random.below(2) ? CHANNELS : CHANNELS.toReversed();
    this.#everyone.push(worker);
    const started = worker.run(({ open }, channels) => channels.forEach(open), channels);
    this.#track(
      worker,
      started.then(() => this.#loaded.add(worker)),
    );
  }

  async #kill(worker) {
    if (worker.status !== undefined) return;
    this.#loaded.delete(worker);
    this.#killed.add(worker);
    fs.appendFileSync(this.#journalFile, `${JSON.stringify({ what: 'kill', pid: worker.pid })}\n`);
    await worker.kill();
  }

  /** Closes its clients, after which it must have no handle left, and exit by itself. */
  async #exit(worker) {
    this.#loaded.delete(worker);
    const handles = await worker.run(async ({ loads, close }) => {
      await Promise.all([...loads.keys()].map(close));
      await new Promise(setImmediate);
      return process.getActiveResourcesInfo().filter(name => /TCP|Timeout/.test(name));
    });
    if (handles.length > 0) this.#problems.push(`pid ${worker.pid} was left with ${handles.join()}`);
    await worker.finish();
  }

  /** Runs `work` in every process under load. */
  async #ask(what, work, ...args) {
    const answers = Promise.all([...this.#loaded].map(worker => worker.run(work, ...args)));
    this.#track(undefined, answers);
    await this.#settle(what);
    return answers;
  }

  async #finale() {
    await this.#ask('every call to settle', ({ loads }) => Promise.all([...loads.values()].map(load => load.rest())));
    for (const channel of CHANNELS) {
      await this.#checkValues(channel);
      const leader = await until(() => [...this.#loaded].find(one => leaderOf(one, channel) === one.pid), 'a leader');
      await this.#kill(leader);
      const hasMoved = worker => CHANNELS.every(name => leaderOf(worker, name) !== leader.pid);
      await until(() => [...this.#loaded].every(hasMoved), 'the final failover');
      await this.#checkValues(channel);
      await this.#checkRegistrations(channel);
    }
    for (const worker of this.#loaded) this.#track(worker, this.#exit(worker));
    await this.#settle('every process to exit');
  }

  async #checkValues(channel) {
    // A call's answer comes after every push before it, and after all that this client sent has started.
    const latest = ({ loads }, channel) =>
      loads
        .get(channel)
        .client.read()
        .then(() => loads.get(channel).latest);
    const values = await this.#ask('the latest values', latest, channel);
    const { size } = fs.statSync(path.join(this.#folder, channel));
    if (values.some(value => value !== size))
      this.#problems.push(`${channel} is ${size}, and subscribers have ${values.join()}`);
  }

  async #checkRegistrations(channel) {
    const both = async ({ loads }, channel) => {
      const { registered, client } = loads.get(channel);
      return { own: [...registered], upstream: await client.registrations() };
    };
    const answers = await this.#ask('the registrations', both, channel);
    const [live, upstream] = [answers.flatMap(({ own }) => own), answers[0].upstream].map(names => new Set(names));
    if (isDeepStrictEqual(live, upstream)) return;
    this.#problems.push(`${channel} has the registrations ${[...upstream].join()} instead of ${[...live].join()}`);
  }

  #result() {
    const told = name => this.#everyone.flatMap(worker => worker.told(name));
    const lines = fs.readFileSync(this.#journalFile, 'utf8').split('\n').slice(0, -1);
    const journal = lines.map(line => JSON.parse(line));
    const failures = told('failure');
    const crashes = this.#everyone.filter(worker => worker.output || ![0, 'SIGKILL'].includes(worker.status));
    const { open = 0, run = 0, fire = 0 } = tally(journal.map(({ what }) => what));
    return {
      faultCount: this.#dealt.length,
      faults: tally(this.#dealt),
      processes: this.#everyone.length,
      leaders: open,
      calls: run + fire,
      failures: tally(failures.map(({ code }) => code)),
      problems: [
        ...this.#problems,
        ...crashes.map(({ pid, status, output }) => `pid ${pid} ended with ${status}: ${output}`),
        ...told('problem'),
        ...audit({ journal, failures, closed: told('closed') }),
      ],
    };
  }
}

/** Deals `faults` faults, or as many as fit in `seconds`. The seed fixes the choices, though not the OS's timing. */
async function chaos({ seed, faults, seconds }) {
  return new Chaos(seed, await freePort()).run(faults, seconds);
}

module.exports = { chaos };
