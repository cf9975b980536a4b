import type { ServerResponse } from 'node:http';
import { ServiceUnavailableException } from '@nestjs/common';
import type { CallHandler, ExecutionContext, NestInterceptor } from '@nestjs/common';
import type { HttpAdapterHost } from '@nestjs/core';
import { from, mergeMap, tap, type Observable } from 'rxjs';
import { isEventStream } from '../container/http-server.js';
import { TaskRejectedError } from '../task/task-errors.js';
import type { HttpIntake } from './http-intake.js';
import { LONG_POLL_MILLIS, untilFirstValue, type Requests } from './requests.js';

type Response = ServerResponse & { raw?: ServerResponse };

/**
 * Makes shutdown wait for a handler on any transport, even if its client has left, and adds
 * Retry-After to a rejection. A filter could not: the application's own would take its place.
 */
export class RequestInterceptor implements NestInterceptor {
  constructor(
    private readonly requests: Requests,
    private readonly intake: HttpIntake,
    private readonly adapterHost: HttpAdapterHost,
  ) {}

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    if (context.getType() !== 'http') return this.#followHandler(context, next);
    const response = context.switchToHttp().getResponse<Response>();
    const error = (thrown: unknown): void => {
      if (thrown instanceof TaskRejectedError) this.#askToRetry(response, thrown.retryAfterSeconds);
    };
    return this.#followRequest(context, next, response).pipe(tap({ error }));
  }

  #followRequest(
    context: ExecutionContext,
    next: CallHandler,
    response: Response,
  ): Observable<unknown> {
    // A serverless handler bypasses the server, and a client may have left long ago.
    const open = this.intake.find(response.raw ?? response);
    if (isEventStream(context.getHandler())) {
      if (open) open.handler = 'returned';
      return next.handle();
    }
    if (!open) return this.#followHandler(context, next);

    open.name = nameOf(context);
    const answer = untilFirstValue(next.handle(), () => this.intake.beginHandler(open));
    const held = open.cameDuringShutdown && this.requests.httpGate.pass();
    if (!held) return answer;
    open.handler = 'held';
    return from(held).pipe(
      mergeMap((isLetIn) => {
        if (isLetIn) return answer;
        this.#askToRetry(response, 1);
        throw new ServiceUnavailableException();
      }),
    );
  }

  #followHandler(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const patience = returnsPromise(context) ? Infinity : LONG_POLL_MILLIS;
    return untilFirstValue(next.handle(), () => this.requests.begin(nameOf(context), patience));
  }

  #askToRetry(response: Response, seconds: number): void {
    const { httpAdapter } = this.adapterHost;
    if (httpAdapter.isHeadersSent(response)) return;
    httpAdapter.setHeader(response, 'Retry-After', String(seconds));
  }
}

function nameOf(context: ExecutionContext): string {
  return `${context.getClass().name}.${context.getHandler().name}`;
}

/** Any other handler that takes long has returned an Observable, which may never have a value. */
function returnsPromise(context: ExecutionContext): boolean {
  const handler = context.getHandler();
  if (handler.constructor.name === 'AsyncFunction') return true;
  const prototype = context.getClass().prototype as object;
  return Reflect.getMetadata('design:returntype', prototype, handler.name) === Promise;
}
