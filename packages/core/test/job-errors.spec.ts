import { expect, it } from '@jest/globals';
import { Controller, Get, Param } from '@nestjs/common';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import * as batch from 'nestjs-async/batch';
import * as durable from 'nestjs-async/durable';
import { closeAfterTest, compile } from '@nestjs-async/test-support';

it.each(['JobNotFoundError', 'JobCrashedError'])('%s is one class', (name) => {
  expect([durable[name].name, durable[name]]).toEqual([name, batch[name]]);
});

it.each([
  ['Express', ExpressAdapter],
  ['Fastify', FastifyAdapter],
])('JobNotFoundError answers 404 on %s, and tells only the id', async (_, Adapter) => {
  @Controller()
  class Jobs {
    @Get(':id')
    get(@Param('id') id: string) {
      throw new durable.JobNotFoundError(id, "Known jobs: 'payroll'.");
    }
  }
  const { app: module } = await compile({ controllers: [Jobs] });
  const app = closeAfterTest(module.createNestApplication(new Adapter()));
  await app.listen(0, '127.0.0.1');
  const response = await fetch(`${await app.getUrl()}/42`);

  expect([response.status, await response.json()]).toEqual([
    404,
    { statusCode: 404, error: 'Not Found', message: "There is no job '42'." },
  ]);
});
