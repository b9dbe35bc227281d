const assert = require('node:assert/strict');
const { Child } = require('../support/processes');
const { until } = require('../support/until');

const WORKERS_EACH = 2;

/**
 * Cuts off the host that runs the singleton job and holds a queued one, then lets it back. Each of `hosts` is
 * `{ url, options, forkOptions?, cut(), heal() }`. Resolves to how many ms after the cut each thing happened.
 */
async function partition(hosts) {
  const workers = hosts.flatMap((host, index) =>
    Array.from({ length: WORKERS_EACH }, (_, n) => {
      const child = new Child(require.resolve('../fixtures/hosts/worker'), host.forkOptions);
      return Object.assign(child, { host, name: `h${index}w${n}` });
    }),
  );
  const namesOf = list =>
    list
      .map(({ name }) => name)
      .sort()
      .join();
  const presentTo = worker =>
    worker.run(async ({ peer, store }) => [
      (await peer.findClients({}))
        .map(({ clientId }) => clientId)
        .sort()
        .join(),
      (await store.tree.entries('peer')).map(([key]) => key.split('/')[1]).join(),
    ]);
  const sees = async (worker, list) => (await presentTo(worker)).every(names => names === namesOf(list));
  const began = () => workers.filter(worker => worker.told('began').length > 0);
  try {
    await Promise.all(
      workers.map(each =>
        each.run((scope, ...args) => scope.start(...args), each.host.url, each.name, each.host.options),
      ),
    );
    const holder = await until(() => began()[0], 'the singleton job to begin');
    const { host } = holder;
    const others = workers.filter(worker => worker.host !== host);
    const [witness] = others;
    await holder.run(({ peer }) => peer.queueSubscribe('jobs'));
    await witness.run(({ peer }) => peer.queue({ queue: 'jobs', payload: 'work' }));
    await holder.heard('job');
    await witness.run(({ peer }) => peer.queueSubscribe('jobs'));
    assert.ok(await sees(witness, workers));
    assert.equal(began().length, 1);

    await host.cut();
    const cutAt = Date.now();
    const timeOf = waiting => waiting.then(() => Date.now() - cutAt);
    const [stale, expired, redelivered] = await Promise.all([
      timeOf(until(() => holder.run(({ view }) => view.stale), 'the view to be stale')),
      timeOf(until(() => sees(witness, others), 'its peers and keys to expire')),
      timeOf(witness.heard('job')),
    ]);
    const heir = await until(() => began().find(worker => worker.host !== host), 'the singleton job to pass on');
    const [[first], [second], [abortedAt]] = [holder.told('began'), heir.told('began'), holder.told('aborted')];
    assert.ok(abortedAt < second.at && second.token > first.token, 'two hosts ran the singleton job at once');
    assert.ok(await holder.run(({ view }) => view.stale && view.get('log').length > 0));

    await host.heal();
    const healedAt = Date.now();
    await until(() => sees(witness, workers), 'its peers and keys to come back');
    const backAfterHealing = Date.now() - healedAt;
    const ask = ({ peer }, clientId) => peer.request({ query: { application: 'app', clientId } });
    assert.equal(await witness.run(ask, holder.name), holder.name);

    const counts = await Promise.all(workers.map(worker => worker.run(scope => scope.stop())));
    const log = await witness.run(({ store }) => store.tree.get('log'));
    for (const [index, worker] of workers.entries()) {
      const written = Array.from({ length: counts[index] }, (_, n) => `${worker.name} ${n}`);
      assert.deepEqual(
        log.filter(item => item.startsWith(worker.name)),
        written,
      );
      assert.deepEqual(await worker.run(({ store, view }) => store.tree.get('x').then(() => view.get('log'))), log);
      assert.equal(worker.output, '');
    }
    assert.equal(began().length, 2);
    return { stale, aborted: abortedAt - cutAt, takenOver: second.at - cutAt, expired, redelivered, backAfterHealing };
  } finally {
    await Promise.all(workers.map(worker => worker.kill()));
  }
}

module.exports = { partition };
