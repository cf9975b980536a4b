// A durable method that runs on a thread, and the entry of that thread.
import { Module } from '@nestjs/common';
import { Async, Retryable } from 'nestjs-async';
import { Durable } from 'nestjs-async/durable';

export class Reports {
  /** It fails or, with no error given, never ends. */
  async render(failure) {
    if (failure) throw new RangeError(failure);
    await new Promise(() => {});
  }
}
const descriptor = Object.getOwnPropertyDescriptor(Reports.prototype, 'render');
const decorators = [Durable('reports'), Async('cpu'), Retryable({ maxAttempts: 2, backoff: 0 })];
Reflect.decorate(decorators, Reports.prototype, 'render', descriptor);

export default class ReportsModule {}
Module({ providers: [Reports] })(ReportsModule);
