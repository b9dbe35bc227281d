const { once } = require('node:events');
const http = require('node:http');
const { text } = require('node:stream/consumers');

/** A loopback server. `handle` gets the parsed URL and the whole body after the request and response. */
async function serveHttp(handle) {
  const server = http.createServer((request, response) => {
    const url = new URL(request.url, 'http://127.0.0.1');
    text(request).then(
      body => handle(request, response, url, body),
      () => response.destroy(),
    );
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return { address: `127.0.0.1:${server.address().port}`, close: () => server.close().closeAllConnections() };
}

/** One request on a connection of its own, so that a cluster hands each to the next worker. */
async function getJson(port, path) {
  const [response] = await once(http.get({ host: '127.0.0.1', port, path, agent: false }), 'response');
  const body = await text(response);
  if (response.statusCode !== 200) throw new Error(`${path} answered ${response.statusCode}: ${body}`);
  return JSON.parse(body);
}

module.exports = { serveHttp, getJson };
