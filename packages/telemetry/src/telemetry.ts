import type { Meter } from '@opentelemetry/api';
import type { AsyncRuntime, LifecycleParticipant } from 'nestjs-async/extension';
import { FoldedLog, readOptions } from 'nestjs-async/internal';
import { SCOPE, type OpenTelemetry } from './conventions.js';
import { observeDurableJobs } from './durable-gauges.js';
import { EventMetrics } from './event-metrics.js';
import { observeExecutors } from './executor-gauges.js';
import { LabelLimiter } from './label-limiter.js';
import { TaskSpans } from './task-spans.js';
import { DEFAULT_LABEL_LIMIT, telemetryOptionParsers } from './telemetry-options.js';
import type { TelemetryModuleOptions } from './telemetry-options.js';
import { TracePropagator } from './trace-propagator.js';

/** Plugs traces and metrics into one application. */
export class Telemetry implements LifecycleParticipant {
  readonly #getMeter: () => Meter;
  readonly #metrics: EventMetrics;
  readonly #log = new FoldedLog('TelemetryModule');
  #stopDurable: (() => void) | undefined;
  #stopExecutors: (() => void) | undefined;

  constructor(
    api: OpenTelemetry,
    given: TelemetryModuleOptions,
    private readonly runtime: AsyncRuntime,
  ) {
    const options = readOptions(given, telemetryOptionParsers, 'TelemetryModule');
    const tracer = (options.tracerProvider ?? api.trace).getTracer(SCOPE);
    this.#getMeter = () => (options.meterProvider ?? api.metrics).getMeter(SCOPE);
    this.#metrics = new EventMetrics(new LabelLimiter(options.labelLimit ?? DEFAULT_LABEL_LIMIT));
    this.#metrics.recordOn(this.#getMeter());

    runtime.contexts.add(new TracePropagator(api));
    runtime.events.observe(new TaskSpans(api, tracer, this.#log));
    runtime.events.observe(this.#metrics);
    runtime.lifecycle.add(this);
  }

  start(): void {
    // Unlike a tracer, a meter from before the SDK was registered stays idle for ever.
    const meter = this.#getMeter();
    const { executors } = this.runtime;
    this.#metrics.recordOn(meter);
    executors.all().forEach(({ name }) => this.#metrics.startAtZero(name));
    this.#stopExecutors = observeExecutors(meter, executors);
    const durable = this.runtime.offers.find('durable');
    this.#stopDurable = durable && observeDurableJobs(meter, durable.jobs, this.#log);
  }

  /** The job store closes next. */
  drained(): void {
    this.#stopDurable?.();
  }

  close(): void {
    this.#stopExecutors?.();
    this.#log.flush();
  }
}
