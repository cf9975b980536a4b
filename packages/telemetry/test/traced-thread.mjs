// The entry of a thread pool, with an SDK of its own.
import 'reflect-metadata';
import { isMainThread } from 'node:worker_threads';
import { Module } from '@nestjs/common';
import { context, propagation, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import * as sdk from '@opentelemetry/sdk-trace-base';
import { Async } from 'nestjs-async';
import { TelemetryModule } from 'nestjs-async/telemetry';

export const exporter = new sdk.InMemorySpanExporter();
const spanProcessors = [new sdk.SimpleSpanProcessor(exporter)];
context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
trace.setGlobalTracerProvider(new sdk.BasicTracerProvider({ spanProcessors }));

export class Renderer {
  async render(shouldFail) {
    if (shouldFail) throw new RangeError('too large');
    const span = trace.getTracer('test').startSpan('draw');
    span.end();
    const user = propagation.getActiveBaggage()?.getEntry('user')?.value;
    const { traceId, spanId } = span.parentSpanContext;
    return { isMainThread, user, parent: { traceId, spanId } };
  }
}
const { prototype } = Renderer;
Async('cpu')(prototype, 'render', Object.getOwnPropertyDescriptor(prototype, 'render'));

export default class CpuModule {}
Module({ imports: [TelemetryModule.forRoot()], providers: [Renderer] })(CpuModule);
