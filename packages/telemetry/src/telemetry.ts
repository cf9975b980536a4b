import type { Meter } from '@opentelemetry/api';
import type { DurableJobs } from 'nestjs-async/durable';
import type { AsyncRuntime, LifecycleParticipant } from 'nestjs-async/extension';
import { readOptions } from 'nestjs-async/internal';
import { SCOPE, type OpenTelemetry } from './conventions.js';
import { EventMetrics } from './event-metrics.js';
import { observeBacklog, observeExecutors } from './gauges.js';
import { LabelLimiter } from './label-limiter.js';
import { TaskSpans } from './task-spans.js';
import { DEFAULT_LABEL_LIMIT, telemetryOptionParsers } from './telemetry-options.js';
import type { TelemetryModuleOptions } from './telemetry-options.js';
import { TracePropagator } from './trace-propagator.js';

/** Plugs traces and metrics into one application. */
export class Telemetry implements LifecycleParticipant {
  readonly #getMeter: () => Meter;
  readonly #metrics: EventMetrics;
  #stopBacklog: (() => void) | undefined;
  #stopExecutors: (() => void) | undefined;

  constructor(
    api: OpenTelemetry,
    given: TelemetryModuleOptions,
    private readonly runtime: AsyncRuntime,
    private readonly durableJobs: DurableJobs | undefined,
  ) {
    const options = readOptions(given, telemetryOptionParsers, 'TelemetryModule');
    const tracer = (options.tracerProvider ?? api.trace).getTracer(SCOPE);
    this.#getMeter = () => (options.meterProvider ?? api.metrics).getMeter(SCOPE);
    this.#metrics = new EventMetrics(new LabelLimiter(options.labelLimit ?? DEFAULT_LABEL_LIMIT));
    this.#metrics.recordOn(this.#getMeter());

    runtime.contexts.add(new TracePropagator(api));
    runtime.events.observe(new TaskSpans(api, tracer));
    runtime.events.observe(this.#metrics);
    runtime.lifecycle.add(this);
  }

  start(): void {
    // Unlike a tracer, a meter from before the SDK was registered stays idle for ever.
    const meter = this.#getMeter();
    const { executors } = this.runtime;
    this.#metrics.recordOn(meter);
    executors.all().forEach(({ name }) => this.#metrics.announce(name));
    this.#stopExecutors = observeExecutors(meter, executors);
    this.#stopBacklog = this.durableJobs && observeBacklog(meter, this.durableJobs);
  }

  /** The job database closes next. */
  drained(): void {
    this.#stopBacklog?.();
  }

  close(): void {
    this.#stopExecutors?.();
  }
}
