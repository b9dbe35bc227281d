// Redis pub/sub with a channel each way, JSON or raw bytes, and the client's own pipelining.
const { createClient } = require('@redis/client');
const { echo, pendingCalls } = require('./common');

async function open({ url, binary }) {
  // By default the client starts a timer for each command.
  const options = { url, commandOptions: { timeout: 0 } };
  const [publisher, subscriber] = await Promise.all([createClient(options).connect(), createClient(options).connect()]);
  return {
    publish: (channel, value) => void publisher.publish(channel, binary ? value : JSON.stringify(value)),
    subscribe: (channel, listener) =>
      subscriber.subscribe(channel, binary ? listener : text => listener(JSON.parse(text)), binary),
  };
}

exports.serve = async config => {
  const { publish, subscribe } = await open(config);
  await subscribe('calls', async value => publish('answers', await echo(value)));
  return { push: value => publish('news', value) };
};

exports.connect = async config => {
  const { publish, subscribe } = await open(config);
  // Answers come in the order of their calls, so no id has to travel.
  const { call, settle } = pendingCalls((_id, value) => publish('calls', value));
  let answered = 0;
  await subscribe('answers', value => settle(++answered, value));
  return { call, listen: listener => subscribe('news', listener) };
};
