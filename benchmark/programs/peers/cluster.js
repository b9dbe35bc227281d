// cluster-baton and cluster-client, which have one API. `style` picks the interface that a call goes through.
const { Upstream, clusterOptions } = require('../upstream');
const { items } = require('../values');

const jsonTranscode = { encode: value => Buffer.from(JSON.stringify(value ?? null)), decode: JSON.parse };

const delegates = { echoByCallback: 'invoke', notify: 'invokeOneway' };

class Streaming extends Upstream {}
Streaming.prototype.items = items;

async function open(library, { port, style, options, echoOptions }, role) {
  const cluster = require(library);
  const DataClient = style === 'stream' ? Streaming : Upstream;
  const settings = clusterOptions({
    port,
    ...role,
    ...options,
    ...(style === 'transcode' && { transcode: jsonTranscode }),
  });
  let client;
  if (style === 'apiClient') {
    class APIClient extends cluster.APIClientBase {
      get DataClient() {
        return DataClient;
      }
      get delegates() {
        return delegates;
      }
      get clusterOptions() {
        return settings;
      }
      echo(value) {
        return this._client.echo(value);
      }
    }
    client = new APIClient();
  } else {
    const builder = cluster(DataClient, settings);
    for (const [name, to] of Object.entries(delegates)) builder.delegate(name, to);
    if (echoOptions) builder.delegate('echo', 'invoke', echoOptions);
    client = builder.create();
  }
  await client.ready();
  return { cluster, client };
}

const callers = {
  callback: client => value =>
    new Promise((resolve, reject) => {
      client.echoByCallback(value, (error, result) => (error ? reject(error) : resolve(result)));
    }),
  generator: client =>
    require('co').wrap(function* (value) {
      return yield client.echoByGenerator(value);
    }),
  signal(client, cluster) {
    const { signal } = new AbortController();
    return value => cluster.withOptions(client, { signal }).echo(value);
  },
  timeout: (client, cluster) => value => cluster.withOptions(client, { timeout: 5000 }).echo(value),
};

exports.serve = async config => {
  if (config.local) return {};
  await open(config.leader ?? config.library, config, { isLeader: true });
  return { push: value => Upstream.current.push('news', value) };
};

exports.connect = async config => {
  const { cluster, client } = await open(config.library, config, { isLeader: Boolean(config.local) });
  return {
    call: callers[config.style]?.(client, cluster) ?? (value => client.echo(value)),
    notify: value => client.notify(value),
    received: () => client.received(),
    async listen(listener) {
      client.subscribe({ topic: 'news' }, listener);
      await client.received();
    },
    async stream(kind, count, onItem) {
      for await (const item of client.items(kind, count)) onItem(item);
    },
    mirror: (topic, first) => cluster.mirror(client, { topic, first }),
  };
};
