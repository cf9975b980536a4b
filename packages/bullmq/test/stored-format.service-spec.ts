import { readFileSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { boot, REDIS_URL, until } from '@nestjs-async/test-support';
import { bullmqEngine } from 'nestjs-async/bullmq';
import { Durable, DurableJobs, DurableModule } from 'nestjs-async/durable';
import { usePrefix } from './redis.js';

const { prefix, redis } = usePrefix();

// Our keys as 0.2.0 wrote them, in a paused queue. Never edit it. BullMQ's keys are left out: their
// format is BullMQ's, and the engine issues missing tickets anew.
const FIXTURE = new URL('fixtures/version-2.json', import.meta.url);

@Injectable()
class Mail {
  readonly sent = new Map<string, string>();

  @Durable()
  async send(to: string, at: Date) {
    this.sent.set(to, at.toISOString());
  }
}

it('finishes the jobs and the schedule that 0.2.0 stored', async () => {
  const keys = JSON.parse(readFileSync(FIXTURE, 'utf8')) as Record<string, string[]>;
  for (const [key, [command, ...args]] of Object.entries(keys)) {
    await redis.call(command, `${prefix}::${key}`, ...args);
  }
  const engine = bullmqEngine({ connection: REDIS_URL, prefix });
  const { app } = await boot({ imports: [DurableModule.forRoot({ engine })], providers: [Mail] });
  const [jobs, { sent }] = [app.get(DurableJobs), app.get(Mail)];

  expect(await jobs.queueStats()).toMatchObject([{ isPaused: true, deadLetters: 1 }]);
  expect(await jobs.retryAll({ error: 'RangeError', tag: 'dead' })).toBe(1);
  await jobs.resume('default');
  await until(() => sent.size === 5);

  expect([...sent.keys()].sort()).toEqual(['dead', 'delayed', 'running', 'scheduled', 'waiting']);
  expect([...new Set(sent.values())]).toEqual(['2026-01-02T03:04:05.000Z']);
});
