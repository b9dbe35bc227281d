const os = require('node:os');
const { fork } = require('./fork');

const CASE_LIMIT_MS = 300_000;

/** Runs `work(defer)`, then the deferred steps in reverse: after a failure, a hang or an interrupt too. */
async function withCleanup(work) {
  const steps = [];
  let stop;
  let interrupt;
  const stopped = new Promise((_, reject) => (stop = reject));
  const timer = setTimeout(() => stop(new Error(`no result in ${CASE_LIMIT_MS / 1000} s`)), CASE_LIMIT_MS);
  const onSignal = signal => stop(new Error((interrupt = signal)));
  process.on('SIGINT', onSignal).on('SIGTERM', onSignal);
  try {
    return await Promise.race([work(step => void steps.push(step)), stopped]);
  } finally {
    clearTimeout(timer);
    while (steps.length > 0) await Promise.resolve().then(steps.pop()).catch(console.error);
    process.off('SIGINT', onSignal).off('SIGTERM', onSignal);
    if (interrupt) process.kill(process.pid, interrupt);
  }
}

function describeMachine() {
  const memory = Math.round(os.totalmem() / 2 ** 30);
  const cpu = `${os.cpus()[0]?.model.trim()}, ${os.availableParallelism()} cores`;
  return `${cpu}, ${memory} GiB, ${os.type()} ${os.arch()}, Node ${process.versions.node}`;
}

/** Sets up every contender, warms each, then gives them one round each in turn, starting with another each time. */
function runCase(spec, { quick = false, only, rounds = quick ? 1 : (spec.rounds ?? 5) }) {
  const seconds = quick ? 0.2 : (spec.seconds ?? 0.6);
  const names = Object.keys(spec.contenders).filter(name => only?.some(w => name.toLowerCase().includes(w)) ?? true);
  if (names.length === 0) throw new Error(`--only matches none of: ${Object.keys(spec.contenders).join(', ')}`);

  return withCleanup(async defer => {
    const context = { quick, seconds, defer, fork: (file, options = {}) => fork(file, options, defer) };
    const contenders = [];
    for (const name of names) contenders.push({ name, round: await spec.contenders[name](context), samples: {} });
    if (spec.warmUp !== false) for (const { round } of contenders) await round();

    for (let turn = 0; turn < rounds; turn++) {
      for (let i = 0; i < contenders.length; i++) {
        const { name, round, samples } = contenders[(turn + i) % contenders.length];
        const outcome = await round();
        const figures = typeof outcome === 'number' ? { value: outcome } : outcome;
        for (const [key, figure] of Object.entries({ value: undefined, ...figures })) {
          if (!Number.isFinite(figure)) throw new Error(`${name} gave ${figure} for "${key}"`);
          (samples[key] ??= []).push(Number(figure.toPrecision(5)));
        }
      }
    }
    const samples = Object.fromEntries(contenders.map(each => [each.name, each.samples]));
    return { machine: describeMachine(), rounds, samples };
  });
}

module.exports = { runCase };
