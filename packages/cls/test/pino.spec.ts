import { expect, it } from '@jest/globals';
import { Controller, Get, Inject, Injectable, Param, type ModuleMetadata } from '@nestjs/common';
import { Async } from 'nestjs-async';
import { clsPropagator } from 'nestjs-async/cls';
import { ContextPropagationModule, type Propagator } from 'nestjs-async/context';
import { ClsModule, ClsServiceManager } from 'nestjs-cls';
import { LoggerModule, PinoLogger } from 'nestjs-pino';
import request from 'supertest';
import { closeAfterTest, compile } from '@nestjs-async/test-support';

@Injectable()
class Mailer {
  constructor(@Inject(PinoLogger) private readonly logger: PinoLogger) {}

  @Async()
  async send(order: string) {
    this.logger.info({ order }, 'sent');
  }
}

@Controller()
class Orders {
  constructor(@Inject(Mailer) private readonly mailer: Mailer) {}

  @Get(':order')
  place(@Param('order') order: string) {
    void this.mailer.send(order);
  }
}

const orders = Array.from({ length: 20 }, (_, index) => String(index));
const idOf = (req: { headers: Record<string, unknown> }) => String(req.headers['x-request-id']);

// nestjs-pino keeps one root logger for the process, so both recipes share its options.
const lines: { order?: string; req?: { id: string }; requestId?: string }[] = [];
const logging = () =>
  LoggerModule.forRoot({
    pinoHttp: [
      {
        genReqId: idOf,
        autoLogging: false,
        mixin: () => ({ requestId: ClsServiceManager.getClsService().getId() }),
      },
      { write: (line: string) => void lines.push(JSON.parse(line)) },
    ],
  });

async function logOrders(imports: NonNullable<ModuleMetadata['imports']>) {
  const { app, idle } = await compile(
    { imports: [logging(), ...imports], controllers: [Orders], providers: [Mailer] },
    { executors: { default: { concurrency: 1 } } },
  );
  const http = closeAfterTest(app.createNestApplication());
  await http.listen(0, '127.0.0.1');
  const place = (order: string) =>
    request(http.getHttpServer()).get(`/${order}`).set('x-request-id', `r${order}`).expect(200);
  await Promise.all(orders.map(place));
  await idle();
  return lines.splice(0).sort((one, other) => Number(one.order) - Number(other.order));
}

it("shows nestjs-pino's own request id in a task's log lines", async () => {
  const logged = await logOrders([
    ContextPropagationModule.forRootAsync({
      inject: [PinoLogger],
      useFactory(pino: PinoLogger) {
        const requestLogger: Propagator<PinoLogger['logger']> = {
          capture: () => pino.logger,
          restore: (logger, run) => pino.runInContext(run, { bindings: logger.bindings() }),
          serialize: () => undefined,
        };
        return { propagators: [requestLogger] };
      },
    }),
  ]);
  expect(logged.map(({ req }) => req?.id)).toEqual(orders.map((order) => `r${order}`));
});

it("shows nestjs-cls's id there through a mixin", async () => {
  const logged = await logOrders([
    ClsModule.forRoot({ middleware: { mount: true, generateId: true, idGenerator: idOf } }),
    ContextPropagationModule.forRoot({ propagators: [clsPropagator()] }),
  ]);
  expect(logged.map(({ requestId }) => requestId)).toEqual(orders.map((order) => `r${order}`));
});
