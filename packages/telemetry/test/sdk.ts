import { afterEach } from '@jest/globals';
import { context, metrics, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { BasicTracerProvider, type ReadableSpan } from '@opentelemetry/sdk-trace-base';
import type { SpanProcessor } from '@opentelemetry/sdk-trace-base';

class OnDemandReader extends MetricReader {
  protected async onShutdown() {}
  protected async onForceFlush() {}
}

afterEach(() => [context, trace, metrics].forEach((api) => api.disable()));

/** The real SDK, kept in memory. No text propagator is ever registered. */
export function startSdk({ global = true, processors = [] as SpanProcessor[] } = {}) {
  const spans: ReadableSpan[] = [];
  const open = new Set<unknown>();
  const recorder: SpanProcessor = {
    onStart: (span) => void open.add(span),
    onEnd: (span) => void (open.delete(span), spans.push(span)),
    forceFlush: async () => {},
    shutdown: async () => {},
  };
  const reader = new OnDemandReader();
  const tracerProvider = new BasicTracerProvider({ spanProcessors: [...processors, recorder] });
  const meterProvider = new MeterProvider({ readers: [reader] });
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  if (global) {
    trace.setGlobalTracerProvider(tracerProvider);
    metrics.setGlobalMeterProvider(meterProvider);
  }
  const tracer = tracerProvider.getTracer('test');

  async function collect() {
    const { resourceMetrics, errors } = await reader.collect();
    if (errors.length > 0) throw errors[0];
    return resourceMetrics.scopeMetrics.flatMap((scope) => scope.metrics);
  }

  return {
    providers: { tracerProvider, meterProvider },
    tracer,
    spans,
    open,
    collect,
    named: (name: string) => spans.filter((span) => span.name === name),

    /** Runs `work` as a request would, in a trace of its own. */
    request: (work: () => unknown) =>
      tracer.startActiveSpan('request', async (span) => {
        await work();
        span.end();
        return span.spanContext();
      }),

    /** A metric's points by their label values, such as `{ 'mail Mailer.send': 2 }`. */
    async points(name: string): Promise<Record<string, unknown>> {
      const metric = (await collect()).find((it) => it.descriptor.name === `nestjs_async.${name}`);
      return Object.fromEntries(
        (metric?.dataPoints ?? []).map(({ attributes, value }) => [
          Object.values(attributes).join(' '),
          value,
        ]),
      );
    },
  };
}
