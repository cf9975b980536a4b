import { fork } from 'node:child_process';
import { once } from 'node:events';
import { ExpressAdapter } from '@bull-board/express';
import { createBullBoard } from '@bull-board/api';
import { BullMQAdapter } from '@bull-board/api/bullMQAdapter';
import { beforeEach, describe, expect, it } from '@jest/globals';
import { BullModule, getQueueToken, Processor, WorkerHost } from '@nestjs/bullmq';
import { Injectable, type ModuleMetadata } from '@nestjs/common';
import { boot, latch, REDIS_URL, until } from '@nestjs-async/test-support';
import type { Job, Queue } from 'bullmq';
import express from 'express';
import { Async, proxyOf, Retryable } from 'nestjs-async';
import { bullmqEngine } from 'nestjs-async/bullmq';
import { Durable, DurableJobs, DurableModule, enqueued } from 'nestjs-async/durable';
import request from 'supertest';
import { afterTest, startRedis, usePrefix } from './redis.js';

const { prefix, empty, bullQueue } = usePrefix();
beforeEach(empty);

@Injectable()
class Mail {
  readonly sent: string[] = [];
  onSend: (to: string) => unknown = () => {};

  @Durable({ delay: (to: string) => (to === 'later' ? '1h' : 0), tags: () => ['newsletter'] })
  @Retryable({ maxAttempts: 1 })
  async send(to: string) {
    await this.onSend(to);
    this.sent.push(to);
  }

  @Async()
  async sendFromHelper(to: string) {
    await proxyOf(this).send(to);
  }
}

const shared = () => bullmqEngine({ connection: REDIS_URL, prefix });

async function bootMail(engine = shared(), workers = true, more: ModuleMetadata = {}) {
  const { app } = await boot({
    imports: [DurableModule.forRoot({ engine, workers }), ...(more.imports ?? [])],
    providers: [Mail, ...(more.providers ?? [])],
  });
  return { app, mail: app.get(Mail), jobs: app.get(DurableJobs) };
}

it("runs a killed worker's job again by its closed connection, with no attempt spent", async () => {
  const producer = await bootMail(shared(), false);
  const { id } = await enqueued(producer.mail.send('ada'));
  const child = fork(new URL('fixtures/worker.mjs', import.meta.url), [REDIS_URL, prefix], {
    execArgv: [],
  });
  afterTest(() => child.kill('SIGKILL'));
  await once(child, 'message');
  const { jobs } = await bootMail();

  child.kill('SIGKILL');
  const { attempts } = await jobs.finished(id);
  expect(attempts).toMatchObject([
    { attempt: 1, outcome: 'crashed' },
    { attempt: 1, outcome: 'completed' },
  ]);
});

it('drains a full Redis whose jobs each store another', async () => {
  const server = await startRedis({ maxmemory: '5mb', appendonly: 'no' });
  const { mail, jobs } = await bootMail(bullmqEngine({ connection: server.url }), false);
  const long = 'x'.repeat(4_000);
  mail.onSend = (to) => to === long && mail.sendFromHelper('follow-up');
  let stored = 0;
  const fill = async () => {
    for (; stored < 10_000; stored++) await mail.send(long);
  };
  await expect(fill()).rejects.toThrow('Redis is full');

  await jobs.runDue();
  expect([mail.sent.length, await jobs.count({ state: 'dead' })]).toEqual([2 * stored, 0]);
}, 60_000);

it('refuses calls while Redis is down, and resumes by itself when it is back', async () => {
  const server = await startRedis();
  const { mail, jobs } = await bootMail(bullmqEngine({ connection: server.url }));
  const [started, mayEnd] = [latch(), latch()];
  mail.onSend = () => (started.open(), mayEnd.opened);
  const { id } = await enqueued(mail.send('before'));
  await started.opened;

  await server.kill();
  mayEnd.open();
  await expect(mail.send('during')).rejects.toThrow();
  expect(await jobs.health()).toMatchObject({ ok: false, isReachable: false });

  await server.start();
  await mail.send('after');
  expect(await jobs.finished(id)).toMatchObject({ state: 'completed' });
  await until(() => mail.sent.includes('after'));
  expect(mail.sent).not.toContain('during');
});

it('fails the boot for a limit by key, with the method and the cure', async () => {
  @Injectable()
  class Hooks {
    @Durable({ rateLimit: { max: 1, per: '1s', key: (host: string) => host } })
    async post(_host: string) {}
  }
  const booting = bootMail(shared(), true, { providers: [Hooks] });
  await expect(booting).rejects.toThrow(/Hooks\.post has a rateLimit with a key.*`database`/);
});

describe("beside the application's own BullMQ queues", () => {
  it('shares a Redis and the name `default` with @nestjs/bullmq', async () => {
    const processed: string[] = [];
    @Processor('default')
    class OwnProcessor extends WorkerHost {
      async process(job: Job) {
        processed.push(job.name);
      }
    }
    const connection = { host: '127.0.0.1', port: (await startRedis()).port };
    const { app, mail } = await bootMail(bullmqEngine({ connection }), true, {
      imports: [BullModule.forRoot({ connection }), BullModule.registerQueue({ name: 'default' })],
      providers: [OwnProcessor],
    });
    const own = app.get<Queue>(getQueueToken('default'));
    for (const name of ['a', 'b', 'c']) await Promise.all([own.add(name, {}), mail.send(name)]);

    await until(async () => mail.sent.length === 3 && (await own.getCompletedCount()) === 3);
    expect([processed, mail.sent.sort()]).toEqual(Array(2).fill(['a', 'b', 'c']));
  });

  it('refuses a prefix and a name under which there are other jobs', async () => {
    await bullQueue('default').add('theirs', {});
    await expect(bootMail()).rejects.toThrow(/queue 'default'.*a `prefix` of its own/);
    expect(await bullQueue('default').count()).toBe(1);
  });
});

it('shows its jobs in Bull Board, without their arguments', async () => {
  const { mail, jobs } = await bootMail();
  const [started, mayEnd] = [latch(), latch()];
  mail.onSend = (to) => {
    if (to === 'bad') throw new RangeError('No such mailbox');
    if (to === 'slow') return (started.open(), mayEnd.opened);
  };
  const send = async (to: string) => (await enqueued(mail.send(to))).id;
  const ids = {
    completed: await send('secret'),
    failed: await send('bad'),
    active: await send('slow'),
    delayed: await send('later'),
  };
  await started.opened;

  const serverAdapter = new ExpressAdapter();
  const queues = [new BullMQAdapter(bullQueue('default'), { readOnlyMode: true })];
  createBullBoard({ queues, serverAdapter });
  const board = express().use(serverAdapter.getRouter());
  const shown = async (status: string) => {
    const query = { activeQueue: 'default', status };
    return (await request(board).get('/api/queues').query(query)).body.queues[0];
  };
  await until(async () => {
    const { counts } = await shown('latest');
    return Object.keys(ids).every((status) => counts[status] === 1);
  });

  for (const [status, id] of Object.entries(ids)) {
    const job = { id, name: 'Mail.send', data: { tags: ['newsletter'] } };
    expect((await shown(status)).jobs).toMatchObject([job]);
  }
  expect((await shown('failed')).jobs[0].failedReason).toBe('No such mailbox');
  expect(JSON.stringify(await shown('completed'))).not.toContain('secret');
  await jobs.pause('default');
  expect((await shown('latest')).isPaused).toBe(true);
  mayEnd.open();
});
