import { afterAll, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { ScheduleModule } from '@nestjs/schedule';
import { Retryable } from 'nestjs-async';
import { BatchJob, BatchModule, chunkStep, JobLauncher } from 'nestjs-async/batch';
import { Durable, DurableJobs, DurableModule } from 'nestjs-async/durable';
import { Scheduled, Scheduler, SchedulingModule } from 'nestjs-async/scheduling';
import { createDatabase, latch, until } from '@nestjs-async/test-support';
import { open, section } from './browser.js';
import { serve } from './serve.js';

let database: Awaited<ReturnType<typeof createDatabase>>;
beforeAll(async () => void (database = await createDatabase()));
afterAll(() => database.drop());

@Injectable()
class Reports {
  runs = 0;

  @Scheduled({ cron: '0 0 3 1 1 *', name: 'yearly & <b>' })
  async send() {
    if (++this.runs > 1) throw new Error('no paper');
  }
}

const serveSchedules = (readOnly = false) =>
  serve({
    imports: [ScheduleModule.forRoot(), SchedulingModule.forRoot()],
    providers: [Reports],
    dashboard: { readOnly },
  });

describe('schedules on the page', () => {
  it('pauses, resumes and runs a job, by keyboard', async () => {
    const { app, origin, uncaught } = await serveSchedules();
    const page = await open(`${origin}/tasks`);
    const schedules = section(page, 'Schedules');
    const ready = (name: string) => schedules.getByRole('button', { name, disabled: false });

    await ready('Pause').press('Enter');
    await ready('Resume').waitFor();
    expect(app.get(Scheduler).get('yearly & <b>').state).toBe('paused');
    await page.keyboard.press('Enter');
    await schedules.getByText(/^in \d+/).waitFor();

    await ready('Run now').press('Enter');
    await schedules.getByText(/^took/).waitFor();
    await ready('Run now').press('Enter');
    await schedules.getByText('no paper').waitFor();
    expect([app.get(Reports).runs, uncaught.length]).toEqual([2, 1]);
    expect(await schedules.locator('.scope').textContent()).toBe('This process');
  });

  it('has no buttons when it is read-only', async () => {
    const page = await open(`${(await serveSchedules(true)).origin}/tasks`);
    await page.getByText('yearly').waitFor();
    expect(await section(page, 'Schedules').getByRole('button').count()).toBe(0);
  });

  it("refuses an action from another origin's page, even if CORS lets it in", async () => {
    const { app, origin } = await serve({
      imports: [ScheduleModule.forRoot(), SchedulingModule.forRoot()],
      providers: [Reports],
      prepare: (app) => app.enableCors({ origin: true, credentials: true }),
    });
    const page = await open(`${(await serve()).origin}/some-other-page`);
    const url = `${origin}/tasks/pause-schedule?name=${encodeURIComponent('yearly & <b>')}`;
    const init = { method: 'POST', headers: { 'X-Requested-With': 'fetch' } };
    const status = await page.evaluate(async ({ url, init }) => (await fetch(url, init)).status, {
      url,
      init,
    });
    expect([status, app.get(Scheduler).get('yearly & <b>').state]).toEqual([403, 'scheduled']);
  });
});

describe('durable jobs on the page', () => {
  @Injectable()
  class Payments {
    isDown = true;
    readonly charged: number[] = [];

    @Durable('payments')
    @Retryable({ maxAttempts: 1 })
    async charge(order: number, _card: string) {
      if (this.isDown) throw new Error('gateway down');
      this.charged.push(order);
    }
  }

  it('pages, retries and deletes dead letters', async () => {
    const { app, origin, read, act } = await serve({
      imports: [DurableModule.forRoot({ database: database.url })],
      providers: [Payments],
      dashboard: { formatArguments: ([order]) => `order ${order}` },
    });
    const payments = app.get(Payments);
    const letters = async () => (await app.get(DurableJobs).deadLetters()).items;
    for (let order = 0; order < 11; order++) await payments.charge(order, 'card-secret');
    await until(async () => (await letters()).length === 11);
    expect(JSON.stringify(await read('dead-letters'))).not.toContain('card-secret');
    payments.isDown = false;

    const page = await open(`${origin}/tasks`);
    const queues = section(page, 'Durable queues');
    const list = section(page, 'Dead letters');
    await queues.getByRole('row', { name: /^payments .* 11$/ }).waitFor();
    expect(await queues.locator('.scope').textContent()).toBe('Whole cluster');
    await list.getByRole('button', { name: 'Next page' }).click();
    await list.getByText('page 2').waitFor();
    const retried = await list.locator('code').textContent();
    await list.getByRole('button', { name: 'Retry' }).click();
    await until(() => payments.charged.length > 0);
    expect(`order ${payments.charged}`).toBe(retried);

    const { id } = (await letters())[0]!;
    const remove = list.getByRole('button', { name: `Delete Payments.charge ${id}` });
    await remove.click();
    await page.getByRole('dialog').getByText(id).waitFor();
    await page.keyboard.press('Escape');
    await remove.click();
    expect(await letters()).toHaveLength(10);
    await page.getByRole('dialog').getByRole('button', { name: 'Delete' }).click();
    await remove.waitFor({ state: 'detached' });
    expect(await letters()).toHaveLength(9);
    expect(await page.locator(':focus').textContent()).toBe('Dead letters');
    expect((await act(`retry-dead-letter?id=${id}`)).status).toBe(404);
  });
});

describe('batch jobs on the page', () => {
  it('keeps the rest of the page live while the repository cannot be read', async () => {
    const { app, origin } = await serve({
      imports: [BatchModule.forRoot({ database: database.url })],
    });
    const outage = jest
      .spyOn(app.get(JobLauncher), 'executions')
      .mockRejectedValue(new Error('connection refused'));
    const page = await open(`${origin}/tasks`);
    const problem = section(page, 'Batch executions').getByText(
      'Not up to date. connection refused',
    );
    await problem.waitFor();
    await page.getByText('Live', { exact: true }).waitFor();
    outage.mockRestore();
    await page.getByText('No batch job has run yet.').waitFor();
    expect(await problem.count()).toBe(0);
  });

  it('shows progress, and stops and restarts a job of another node', async () => {
    const release = latch();
    const written: number[] = [];
    @BatchJob('settle')
    class Settlement {
      steps() {
        const read = (after = 0) => [1, 2, 3, 4].filter((item) => item > after);
        const count = (after?: number) => read(after).length;
        return [
          chunkStep<number, number, number>({
            name: 'orders',
            chunkSize: 1,
            reader: { read, count, positionOf: (item) => item },
            processor: async (item) => (item === 2 ? release.opened.then(() => item) : item),
            writer: (items) => written.push(...items),
          }),
        ];
      }
    }
    const node = () =>
      serve({
        imports: [BatchModule.forRoot({ database: database.url })],
        providers: [Settlement],
      });
    const [worker, { origin, read, act }] = [await node(), await node()];
    const { executionId } = await worker.app
      .get(JobLauncher)
      .start('settle', { key: 'secret', n: 1n });

    const page = await open(`${origin}/tasks`);
    const list = section(page, 'Batch executions');
    await list.getByText('1 of 4').waitFor();
    expect(await list.getByRole('progressbar').getAttribute('value')).toBe('0.25');
    expect(JSON.stringify(await read('batches'))).not.toContain('secret');

    await list.getByRole('button', { name: 'Stop' }).click();
    await list.getByText('Stopping').waitFor();
    release.open();
    await list.getByRole('button', { name: 'Restart' }).click();
    await list.getByText('4 of 4').waitFor();
    await list.getByText('Completed').waitFor();
    expect(written).toEqual([1, 2, 3, 4]);

    const again = await act(`restart-batch?id=${executionId}`);
    expect([again.status, await again.text()]).toEqual([409, expect.stringMatching(/completed/)]);
    expect((await act(`stop-batch?id=${executionId}`)).status).toBe(409);
  });
});
