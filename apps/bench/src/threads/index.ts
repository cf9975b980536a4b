import type { Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Controller, Get, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AsyncModule } from 'nestjs-async';
import { threadPool } from 'nestjs-async/threads';
import { Piscina } from 'piscina';
import { compare, millisOf, percentile, target } from '../harness.js';
import CpuModule, { Cruncher } from './cpu.module.js';
import type { Load } from './load.js';

const CALLS = 3_000;
const BURN_MILLIS = 2_000;
const REQUEST_EVERY_MILLIS = 4;

const beside = (file: string): string => new URL(file, import.meta.url).href;
const oneThread = { minThreads: 1, maxThreads: 1 };

@Controller()
class PingController {
  @Get('ping')
  ping(): string {
    return 'pong';
  }
}

const cpu = threadPool({ entry: beside('cpu.module.js'), threads: 1 });

@Module({
  imports: [AsyncModule.forRoot({ executors: { cpu } }), CpuModule],
  controllers: [PingController],
})
class AppModule {}

async function compareRoundTrips(cruncher: Cruncher): Promise<void> {
  const bare = new Piscina({ filename: beside('echo.js'), ...oneThread });
  const microsFor = (call: (value: unknown) => Promise<unknown>) => async () => {
    const millis = await millisOf(async () => {
      for (let id = 0; id < CALLS; id++) await call({ id, region: 'north' });
    });
    return (millis * 1_000) / CALLS;
  };
  const medians = await compare({
    title: 'A round trip to one thread',
    unit: 'µs a call',
    rounds: 15,
    warmUps: 3,
    contenders: {
      piscina: microsFor((value) => bare.run(value)),
      threadPool: microsFor((value) => cruncher.echo(value)),
    },
  });
  target('threadPool to bare piscina', medians.threadPool / medians.piscina, { atMost: 1.2 });
  await bare.destroy();
}

async function compareLatencies(cruncher: Cruncher, port: number): Promise<void> {
  const client = new Piscina<Load, number[]>({ filename: beside('load.js'), ...oneThread });
  const requests = BURN_MILLIS / REQUEST_EVERY_MILLIS;
  const p99During = (work: () => unknown) => async () => {
    const load = client.run({ port, requests, everyMillis: REQUEST_EVERY_MILLIS });
    const [latencies] = await Promise.all([load, work()]);
    return percentile(latencies, 99);
  };
  const medians = await compare({
    title: `The p99 of a trivial route during a ${BURN_MILLIS / 1_000} s CPU task`,
    unit: 'ms',
    rounds: 5,
    contenders: {
      idle: p99During(() => {}),
      threadPool: p99During(() => cruncher.burnOnThread(BURN_MILLIS)),
      'in process': p99During(() => cruncher.burnInProcess(BURN_MILLIS)),
    },
  });
  target('p99 with threadPool to idle', medians.threadPool / medians.idle, { atMost: 3 });
  await client.destroy();
}

const app = await NestFactory.create(AppModule, { logger: ['warn', 'error'] });
const server = (await app.listen(0, '127.0.0.1')) as Server;
// After a stall, the server would time out pooled connections on which requests are waiting.
server.keepAliveTimeout = 0;
await compareRoundTrips(app.get(Cruncher));
await compareLatencies(app.get(Cruncher), (server.address() as AddressInfo).port);
await app.close();
