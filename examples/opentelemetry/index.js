// One trace across two processes: a follower's request, the call on the leader, and the query inside it.
// Each span is printed as a line of JSON.
//   node examples/opentelemetry/index.js
const { fork } = require('node:child_process');
const { once } = require('node:events');
const { setTimeout: sleep } = require('node:timers/promises');
const { trace } = require('@opentelemetry/api');
const { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } = require('@opentelemetry/sdk-trace-node');
const cluster = require('cluster-baton');
const traceHook = require('./trace_hook');

const exporter = new InMemorySpanExporter();
const provider = new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] });
provider.register();
const tracer = trace.getTracer('shop');
const inSpan = (name, work) => tracer.startActiveSpan(name, span => work().finally(() => span.end()));

class Stock {
  async count(item) {
    await inSpan(`query ${item}`, () => sleep(5));
    if (item === 'unicorn') throw new Error('no such item');
    return item.length;
  }
}

async function printSpans(role) {
  await provider.forceFlush();
  for (const span of exporter.getFinishedSpans()) {
    const { traceId, spanId } = span.spanContext();
    const parentId = span.parentSpanContext?.spanId;
    console.log(JSON.stringify({ role, name: span.name, traceId, spanId, parentId, error: span.status.message }));
  }
}

async function main() {
  const stock = cluster(Stock, { trace: traceHook }).create();
  await stock.ready();
  const role = stock.isClusterClientLeader ? 'leader' : 'follower';
  const items = process.send ? ['apple', 'pear', 'unicorn'] : ['plum'];
  // Calls made together travel in one packet, and each keeps its own trace.
  await Promise.allSettled(items.map(item => inSpan(`request ${item}`, () => stock.count(item))));
  if (!process.send) [process.exitCode] = await once(fork(__filename), 'exit');
  await cluster.close(stock);
  await printSpans(role);
}

void main();
