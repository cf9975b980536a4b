import { randomUUID } from 'node:crypto';
import { ClsPluginTransactional } from '@nestjs-cls/transactional';
import { TransactionalAdapterDrizzleOrm } from '@nestjs-cls/transactional-adapter-drizzle-orm';
import { Module } from '@nestjs/common';
import type { Request, Response } from 'express';
import { clsPropagator, withTransactionEvents } from 'nestjs-async/cls';
import { ContextPropagationModule } from 'nestjs-async/context';
import { CLS_ID, ClsModule } from 'nestjs-cls';
import { DRIZZLE } from '../database/database.module.js';
import type { Drizzle } from '../database/schema.js';

/** Each request's id, user and transaction. Tasks inherit the first two, and never the third. */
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
      plugins: [
        new ClsPluginTransactional({
          adapter: withTransactionEvents(
            new TransactionalAdapterDrizzleOrm<Drizzle>({
              drizzleInstanceToken: DRIZZLE,
              // The default, spelt out: given no option, Drizzle sends PGlite an empty SET TRANSACTION.
              defaultTxOptions: { isolationLevel: 'read committed' },
            }),
          ),
        }),
      ],
    }),
    // `persist` lists what may also be stored with a durable job.
    ContextPropagationModule.forRoot({
      propagators: [clsPropagator({ persist: [CLS_ID, 'user'] })],
    }),
  ],
})
export class ContextModule {}
