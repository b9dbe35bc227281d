const { context, propagation, ROOT_CONTEXT, SpanKind, SpanStatusCode, trace } = require('@opentelemetry/api');

const tracer = trace.getTracer('cluster-baton');

/** The `trace` option: each call gets a span on the leader, as a child of the caller's active span. */
module.exports = {
  /** Runs in the caller. The result travels with the call. */
  capture() {
    const carrier = {};
    propagation.inject(context.active(), carrier);
    return carrier;
  },

  /** Runs on the leader. `run` starts the real method, and returns a promise that settles when the call does. */
  restore(carrier, run, { channel, method }) {
    const parent = propagation.extract(ROOT_CONTEXT, carrier);
    return tracer.startActiveSpan(`${channel}/${method}`, { kind: SpanKind.SERVER }, parent, span => {
      const outcome = run();
      outcome.then(
        () => span.end(),
        error => span.setStatus({ code: SpanStatusCode.ERROR, message: error?.message }).end(),
      );
      return outcome;
    });
  },
};
