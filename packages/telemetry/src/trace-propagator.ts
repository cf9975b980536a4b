import type { BaggageEntry, Context } from '@opentelemetry/api';
import type { ContextDestination, ContextPropagator } from 'nestjs-async/extension';
import type { OpenTelemetry } from './conventions.js';

/** Durable jobs store this. The first field of `traceparent` is the version of the format. */
interface PortableTrace {
  traceparent?: string;
  tracestate?: string;
  baggage?: Record<string, BaggageEntry>;
}

const TRACEPARENT = /^00-([\da-f]{32})-([\da-f]{16})-([\da-f]{2})$/;

/**
 * Carries the caller's OpenTelemetry context into its task. It writes W3C trace context itself:
 * the global text propagator may be missing, or differ between the release that stores a job and
 * the one that runs it.
 */
export class TracePropagator implements ContextPropagator<Context> {
  readonly name = 'opentelemetry';

  constructor(private readonly api: OpenTelemetry) {}

  capture(): Context | undefined {
    const active = this.api.context.active();
    return active === this.api.ROOT_CONTEXT ? undefined : active;
  }

  restore<Result>(context: Context, run: () => Result): Result {
    return this.api.context.with(context, run);
  }

  serialize(context: Context, destination: ContextDestination): PortableTrace | undefined {
    const portable: PortableTrace = {};
    const span = this.api.trace.getSpanContext(context);
    if (span && this.api.isSpanContextValid(span)) {
      const flags = span.traceFlags.toString(16).padStart(2, '0');
      portable.traceparent = `00-${span.traceId}-${span.spanId}-${flags}`.toLowerCase();
      const tracestate = span.traceState?.serialize();
      if (tracestate) portable.tracestate = tracestate;
    }
    // Baggage comes from clients and often names a person, so it is not written to a database.
    const baggage = destination === 'thread' && this.api.propagation.getBaggage(context);
    if (baggage) {
      const entries = baggage.getAllEntries().map(([key, { value }]) => [key, { value }] as const);
      portable.baggage = Object.fromEntries(entries);
    }
    return Object.keys(portable).length > 0 ? portable : undefined;
  }

  /** A trace that cannot be read is dropped, and the task starts one of its own. */
  deserialize(data: unknown): Context {
    const { ROOT_CONTEXT, createTraceState, propagation, trace } = this.api;
    const { traceparent, tracestate, baggage } = Object(data) as PortableTrace;
    const context = baggage
      ? propagation.setBaggage(ROOT_CONTEXT, propagation.createBaggage(baggage))
      : ROOT_CONTEXT;
    const [, traceId, spanId, flags] = TRACEPARENT.exec(String(traceparent)) ?? [];
    if (!traceId || !spanId || !flags) return context;
    return trace.setSpanContext(context, {
      traceId,
      spanId,
      traceFlags: parseInt(flags, 16),
      traceState: typeof tracestate === 'string' ? createTraceState(tracestate) : undefined,
      isRemote: true,
    });
  }
}
