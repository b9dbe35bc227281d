// One worker of the pool. It tells the mesh how much it has in hand, and the mesh does the rest.
const { setTimeout: sleep } = require('node:timers/promises');
const { joinMesh } = require('cluster-baton/mesh');

async function main(url, clientId) {
  const peer = await joinMesh(url, { application: 'worker', clientId, metadata: { load: 0 } });
  let load = 0;

  peer.on('queueMessage', async job => {
    const { name, ms } = job.payload;
    const report = step => peer.send({ query: { ...job.from, droppable: true }, payload: { step, name } });
    await peer.updateMetadata({ load: (load += ms) });
    await report('started');
    await sleep(ms);
    await peer.updateMetadata({ load: (load -= ms) });
    await report('finished');
    await job.ack();
  });
  await peer.queueSubscribe('tasks', { prefetch: 8 });

  process.send('ready');
  process.once('disconnect', () => peer.close());
}

void main(...process.argv.slice(2));
