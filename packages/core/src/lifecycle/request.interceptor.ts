import type { ServerResponse } from 'node:http';
import { Injectable } from '@nestjs/common';
import type { CallHandler, ExecutionContext, NestInterceptor } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { tap, type Observable } from 'rxjs';
import { Runtime } from '../runtime.js';
import { TaskRejectedError } from '../task/task-errors.js';
import { HttpIntake } from './http-intake.js';

const SSE_METADATA = '__sse__';

type Response = ServerResponse & { raw?: ServerResponse };

/**
 * Makes shutdown wait for a handler on any transport, even if its client has left, and adds
 * Retry-After to a rejection. A filter could not: the application's own would take its place.
 */
@Injectable()
export class RequestInterceptor implements NestInterceptor {
  constructor(
    private readonly runtime: Runtime,
    private readonly intake: HttpIntake,
    private readonly adapterHost: HttpAdapterHost,
  ) {}

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const handler = context.getHandler();
    const response =
      context.getType() === 'http' ? context.switchToHttp().getResponse<Response>() : undefined;
    if (response && Reflect.getMetadata(SSE_METADATA, handler)) {
      this.intake.exemptStream(response.raw ?? response);
      return next.handle();
    }
    let end: (() => void) | undefined;
    return next.handle().pipe(
      tap({
        subscribe: () => {
          end = this.runtime.lifecycle.requests.begin(`${context.getClass().name}.${handler.name}`);
        },
        // A handler that streams its answer is not waited for past the first value.
        next: () => end?.(),
        finalize: () => end?.(),
        error: (error) => {
          if (response && error instanceof TaskRejectedError) this.#askToRetry(response, error);
        },
      }),
    );
  }

  #askToRetry(response: Response, { retryAfterSeconds }: TaskRejectedError): void {
    const { httpAdapter } = this.adapterHost;
    if (httpAdapter.isHeadersSent(response)) return;
    httpAdapter.setHeader(response, 'Retry-After', String(retryAfterSeconds));
  }
}
