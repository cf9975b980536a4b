import { afterAll, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { BatchJob, BatchModule, chunkStep, JobLauncher } from 'nestjs-async/batch';
import { postgresLockStore, Scheduled, Scheduler, SchedulingModule } from 'nestjs-async/scheduling';
import pg from 'pg';
import { closeAfterTest, createDatabase, latch, proxyTo } from '@nestjs-async/test-support';
import { alerts, open, section } from './browser.js';
import { serve } from './serve.js';

let database: Awaited<ReturnType<typeof createDatabase>>;
beforeAll(async () => void (database = await createDatabase()));
afterAll(() => database.drop());

@Injectable()
class Reports {
  runs = 0;

  @Scheduled({ fixedRate: '365d', initialDelay: '365d', name: 'yearly & <b>' })
  async send() {
    if (++this.runs > 1) throw new Error('no paper');
  }
}

const serveSchedules = (readOnly = false) =>
  serve({
    imports: [SchedulingModule.forRoot()],
    providers: [Reports],
    dashboard: { readOnly },
  });

describe('schedules on the page', () => {
  it('pauses, resumes and runs a job, by keyboard', async () => {
    const { app, origin, uncaught } = await serveSchedules();
    const page = await open(`${origin}/tasks#/schedules`);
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
    await schedules.locator('summary', { hasText: 'no paper' }).waitFor();
    expect([app.get(Reports).runs, uncaught.length]).toEqual([2, 1]);
    expect(await schedules.locator('.scope').textContent()).toBe('This process');
  });

  async function serveLockedJob(url: string) {
    const served = await serve({
      imports: [SchedulingModule.forRoot({ lockStore: postgresLockStore(url) })],
    });
    const scheduler = served.app.get(Scheduler);
    scheduler.add('sweep', { fixedRate: '1h', initialDelay: '1h' }, () => {});
    return { ...served, scheduler };
  }

  it('pauses a locked job in every process', async () => {
    const [one, other] = [await serveLockedJob(database.url), await serveLockedJob(database.url)];
    const page = await open(`${one.origin}/tasks#/schedules`);
    await page.getByText('every 1 h').waitFor();
    await page.getByRole('button', { name: 'Pause' }).click();
    await page.getByText('Paused sweep in every process.').waitFor();

    await page.goto(`${other.origin}/tasks#/schedules`);
    await page.getByText('Paused in the cluster').waitFor();
    expect(other.scheduler.get('sweep').state).toBe('paused');
    await page.getByRole('button', { name: 'Resume' }).click();
    await page.getByText('Resumed sweep.').waitFor();
    await one.scheduler.refresh();
    expect(one.scheduler.get('sweep').state).toBe('scheduled');
  });

  it('shows an outage of the lock store at the top, and in place of the last run', async () => {
    const proxy = closeAfterTest(await proxyTo(database.url));
    const { origin, scheduler } = await serveLockedJob(proxy.url);
    await scheduler.runNow('sweep');
    const page = await open(`${origin}/tasks#/schedules`);
    await page.getByText(/^took/).waitFor();
    proxy.cut();
    await page.locator('#connection', { hasText: 'Outage' }).waitFor();
    await alerts(page).getByText('The lock store is failing.').waitFor();
    await page.getByText('Its lock is failing').waitFor();
    expect(await page.getByText(/^took/).count()).toBe(0);
    proxy.mend();
    await page.locator('#connection', { hasText: 'Live' }).waitFor();
  });

  it('has no buttons when it is read-only', async () => {
    const page = await open(`${(await serveSchedules(true)).origin}/tasks#/schedules`);
    await page.getByText('yearly').waitFor();
    expect(await section(page, 'Schedules').getByRole('button').count()).toBe(0);
  });

  it("refuses an action from another origin's page, even if CORS lets it in", async () => {
    const { app, origin } = await serve({
      imports: [SchedulingModule.forRoot()],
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

describe('batch jobs on the page', () => {
  it('shows an outage of the repository at the top, and its end', async () => {
    const proxy = closeAfterTest(await proxyTo(database.url));
    const { origin } = await serve({ imports: [BatchModule.forRoot({ database: proxy.url })] });
    const page = await open(`${origin}/tasks#/batch`);
    await page.getByText('No batch job has run yet.').waitFor();
    proxy.cut();
    await alerts(page).getByText('The batch repository is failing.').waitFor();
    await section(page, 'Batch executions').getByText('Not up to date.').waitFor();
    proxy.mend();
    await page.locator('#connection', { hasText: 'Live' }).waitFor();
    await page.getByText('Not up to date.').waitFor({ state: 'detached' });
  });

  it('warns of a launch that no worker has taken for 30 s', async () => {
    @BatchJob('orphan')
    class Orphan {
      steps = () => [];
    }
    const options = { database: database.url, schema: 'no_worker', workers: false };
    const { app, origin, read } = await serve({
      imports: [BatchModule.forRoot(options)],
      providers: [Orphan],
    });
    await app.get(JobLauncher).start('orphan');
    expect((await read('status')).batch.untaken).toEqual([]);
    const pool = new pg.Pool({ connectionString: database.url });
    await pool.query("UPDATE no_worker.batch_executions SET started_at = now() - interval '31 s'");
    await pool.end();
    const page = await open(`${origin}/tasks`);
    await alerts(page).getByText('orphan: no worker has taken this batch job').waitFor();
  });

  it('takes a repository that does not answer for an outage, and asks it only once', async () => {
    const { app, read } = await serve({
      imports: [BatchModule.forRoot({ database: database.url })],
    });
    const executions = jest
      .spyOn(app.get(JobLauncher), 'executions')
      .mockReturnValue(new Promise(() => {}));
    for (const status of await Promise.all([read('status'), read('status')])) {
      expect(status).toMatchObject({
        process: { pid: process.pid },
        outages: [{ store: 'batch repository' }],
      });
    }
    expect(executions).toHaveBeenCalledTimes(1);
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

    const page = await open(`${origin}/tasks#/batch`);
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
