import { randomUUID } from 'node:crypto';
import { Module } from '@nestjs/common';
import type { Request, Response } from 'express';
import { clsPropagator } from 'nestjs-async/cls';
import { ContextPropagationModule } from 'nestjs-async/context';
import { CLS_ID, ClsModule } from 'nestjs-cls';

/** Each request's id and user, which its tasks and jobs inherit. */
@Module({
  imports: [
    ClsModule.forRoot({
      global: true,
      middleware: {
        mount: true,
        saveReq: false,
        generateId: true,
        idGenerator: (request: Request) => request.get('x-request-id') || randomUUID(),
        setup: (cls, request: Request, response: Response) => {
          // A real application would take the user from its authentication.
          cls.set('user', request.get('x-user') || 'anonymous');
          response.set('x-request-id', cls.getId());
        },
      },
    }),
    // `persist` lists what may also be stored with a durable job.
    ContextPropagationModule.forRoot({
      propagators: [clsPropagator({ persist: [CLS_ID, 'user'] })],
    }),
  ],
})
export class ContextModule {}
