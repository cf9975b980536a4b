import type { Attributes, Context, Span, Tracer } from '@opentelemetry/api';
import type { TaskEvent, TaskObserver, TaskView } from 'nestjs-async';
import type { FoldedLog } from 'nestjs-async/internal';
import { describeError, formatError } from 'nestjs-async/internal/codec';
import { ERROR_TYPE, errorTypeOf, EXECUTOR, secondsSince, TASK } from './conventions.js';
import { isPostponed, type OpenTelemetry } from './conventions.js';

const ATTEMPT = 'nestjs_async.task.attempt';

/** A span for each task, from its start until its call is settled. */
export class TaskSpans implements TaskObserver {
  readonly #queued = new WeakMap<TaskView, { caller: Context; since: number }>();
  readonly #open = new WeakMap<TaskView, Span>();

  constructor(
    private readonly api: OpenTelemetry,
    private readonly tracer: Tracer,
    private readonly log: FoldedLog,
  ) {}

  /** The span starts here, as a stored job's trace is known only once its context is restored. */
  around<Result>(task: TaskView, run: () => Result): Result {
    const { context, trace } = this.api;
    let span: Span;
    try {
      span = this.#start(task, context.active());
    } catch (error) {
      this.log.error('spans', `The span of ${task.name} could not be started`, error);
      return run();
    }
    return context.with(trace.setSpan(context.active(), span), run);
  }

  onEvent(event: TaskEvent): void {
    switch (event.type) {
      case 'submitted': {
        const caller = this.api.context.active();
        return void this.#queued.set(event.task, { caller, since: performance.now() });
      }
      case 'retrying':
        return this.#addEvent(event, {
          [ATTEMPT]: event.attempt,
          'nestjs_async.retry.delay': event.delay / 1000,
        });
      case 'recovering':
        return this.#addEvent(event, {});
      case 'completed':
      case 'failed':
      case 'rejected':
        return this.#end(event);
    }
  }

  #start(task: TaskView, parent: Context): Span {
    const queued = this.#queued.get(task);
    this.#queued.delete(task);
    const attributes: Attributes = {
      [TASK]: task.name,
      [EXECUTOR]: task.executor,
      'nestjs_async.task.id': task.id,
      'nestjs_async.task.scheduled_for': task.scheduledFor?.toISOString(),
      'nestjs_async.task.queue.duration': queued && secondsSince(queued.since),
      'nestjs_async.worker.name': task.worker,
    };
    const span = this.tracer.startSpan(task.name, { attributes }, parent);
    this.#open.set(task, span);
    return span;
  }

  /** A method with `@Retryable` alone may run in no task. Its caller's span then gets the event. */
  #addEvent(event: TaskEvent<'retrying' | 'recovering'>, attributes: Attributes): void {
    const span = event.task ? this.#open.get(event.task) : this.api.trace.getActiveSpan();
    if (!span?.isRecording()) return;
    const description = describeError(event.error);
    span.addEvent(`nestjs_async.task.${event.type}`, {
      [TASK]: event.name,
      [ERROR_TYPE]: errorTypeOf(event.error),
      'exception.message': description.message,
      'exception.stacktrace': formatError(description),
      ...attributes,
    });
  }

  #end(event: TaskEvent<'completed' | 'failed' | 'rejected'>): void {
    const { task } = event;
    // A task that never started still gets a span, so that its caller's trace shows the loss.
    const queued = this.#queued.get(task);
    const span = queued ? this.#start(task, queued.caller) : this.#open.get(task);
    if (!span) return;
    this.#open.delete(task);
    const isError = event.type !== 'completed' && !isPostponed(task, event.error);
    const outcome = event.type === 'failed' && !isError ? 'postponed' : event.type;
    span.setAttribute('nestjs_async.task.outcome', outcome);
    if (!queued) span.setAttribute(ATTEMPT, task.attempt);
    if (isError) this.#recordError(span, event.error);
    span.end();
  }

  /** An error's other fields are left out: they may hold the task's arguments. */
  #recordError(span: Span, error: unknown): void {
    if (!span.isRecording()) return;
    const name = errorTypeOf(error);
    const description = describeError(error);
    const { message } = description;
    span.recordException({ name, message, stack: formatError(description) });
    span.setAttribute(ERROR_TYPE, name);
    span.setStatus({ code: this.api.SpanStatusCode.ERROR, message });
  }
}
