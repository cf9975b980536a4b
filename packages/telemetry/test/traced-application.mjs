// Calls a method on a thread twice, and prints what each side saw.
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { context, propagation, trace } from '@opentelemetry/api';
import { AsyncModule } from 'nestjs-async';
import { threadPool } from 'nestjs-async/threads';
import CpuModule, { exporter, Renderer } from './traced-thread.mjs';

const cpu = threadPool({ entry: new URL('traced-thread.mjs', import.meta.url), threads: 1 });
class AppModule {}
Module({ imports: [AsyncModule.forRoot({ executors: { cpu } }), CpuModule] })(AppModule);
const app = await NestFactory.createApplicationContext(AppModule, { logger: false });

const baggage = propagation.createBaggage({ user: { value: 'ann' } });
const request = trace.getTracer('test').startSpan('request');
const caller = propagation.setBaggage(trace.setSpan(context.active(), request), baggage);
const inThread = await context.with(caller, () => app.get(Renderer).render(false));
await app
  .get(Renderer)
  .render(true)
  .catch(() => {});
await app.close();

const spans = exporter.getFinishedSpans().map((span) => ({
  name: span.name,
  ...span.spanContext(),
  parent: span.parentSpanContext?.spanId,
  error: span.attributes['error.type'],
}));
console.log(JSON.stringify({ request: request.spanContext(), inThread, spans }));
