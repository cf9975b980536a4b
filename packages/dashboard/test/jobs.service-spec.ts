import { describe, expect, it, jest } from '@jest/globals';
import { enqueued, StoredSchedules } from 'nestjs-async/durable';
import { threadPool } from 'nestjs-async/threads';
import { closeAfterTest, proxyTo, until } from '@nestjs-async/test-support';
import { alerts, open, pageWidth, section } from './browser.js';
import { BASIC_AUTH, withPassword } from './serve.js';
import { declined, ENGINES, range, useShop } from './shop.js';
import { Reports } from './thread.module.mjs';

const { serveShop, urlOf } = useShop();

describe.each(ENGINES)('durable jobs on the page, on %s', (engine) => {
  it('shows a backlog on the first screen, and pauses and resumes its queue', async () => {
    const { origin, payments, jobs } = await serveShop(engine);
    await payments.charge(0);
    await until(() => payments.charged.length === 1);
    const page = await open(`${origin}/tasks`);
    const queues = section(page, 'Durable queues');
    await queues.getByRole('button', { name: 'Pause payments' }).press('Enter');
    await alerts(page).getByText('No job is waiting').waitFor();
    await Promise.all(range(120).map((order) => payments.charge(order)));

    await alerts(page)
      .getByText(/120 jobs waiting, the oldest for/)
      .waitFor();
    await page.locator('.tile', { hasText: 'Waiting120' }).waitFor();
    await page.getByRole('group', { name: 'durable:payments' }).getByText('120 stored').waitFor();
    expect((await jobs.queueStats()).find(({ queue }) => queue === 'payments')?.isPaused).toBe(
      true,
    );

    await page.keyboard.press('Enter');
    await queues.getByText('121 completed').waitFor();
    await page.getByText('Nothing needs attention.').waitFor();
  });

  it('clears up dead letters by group, on Fastify, under a prefix and Basic auth', async () => {
    const { origin, payments, jobs, kill } = await serveShop(engine, {
      platform: 'fastify',
      prepare: (app) => app.setGlobalPrefix('api'),
      dashboard: BASIC_AUTH,
    });
    await kill(range(7), declined);
    await kill([8, 9], () => new TypeError('fetch failed'));
    const page = await open(`${withPassword(origin)}/api/tasks`);
    const dialog = page.getByRole('dialog');
    const group = (error: string) =>
      section(page, 'Dead letters').getByRole('row', { name: error });
    await section(page, 'Durable queues').getByText('0 completed · 9 retried · 9 failed').waitFor();

    await group('TypeError').getByRole('button', { name: 'Retry all' }).click();
    await dialog.getByRole('button', { name: 'Retry 2 jobs' }).click();
    await until(() => payments.charged.length === 2);
    expect(payments.charged.sort()).toEqual([8, 9]);

    await group('CardDeclined').getByRole('link').click();
    const list = section(page, 'Jobs');
    await list.getByText('7 in all').waitFor();
    expect(await list.locator('td code').allTextContents()).toEqual(
      range(7)
        .reverse()
        .map((order) => `order ${order}`),
    );
    const remove = list.getByRole('button', { name: 'Delete Payments.charge order 3' });
    await remove.click();
    await dialog.getByText('order 3').waitFor();
    await page.keyboard.press('Escape');
    await remove.click();
    expect(await jobs.count({ state: 'dead' })).toBe(7);
    await dialog.getByRole('button', { name: 'Delete this job' }).click();
    await remove.waitFor({ state: 'detached' });

    // A job that comes after the count was not agreed to.
    await list.getByRole('button', { name: 'Delete all' }).click();
    await dialog.getByRole('heading', { name: 'Delete 6 jobs?' }).waitFor();
    await kill([10], declined);
    await dialog.getByRole('button', { name: 'Delete 6 jobs' }).click();
    await page.getByText('Deleted: 6 jobs.').waitFor();
    expect((await jobs.list({ state: 'dead' })).items).toMatchObject([{ tags: ['order:10'] }]);
  });

  it("finds one customer's job on a phone, and shows its attempts and causes", async () => {
    const { origin, payments, jobs, kill } = await serveShop(engine);
    await kill([41, 42], declined);
    await payments.remind(42);
    const page = await open(`${origin}/tasks#/jobs`, { viewport: { width: 320, height: 640 } });
    const search = async (text: string) => {
      await page.getByLabel('Id or tag').fill(text);
      await page.keyboard.press('Enter');
    };
    await search(' order:42 ');
    await page.getByText('2 in all').waitFor();
    await page.getByRole('link', { name: 'Dead', exact: true }).click();
    await page.getByText('1 in all').waitFor();
    await page.reload();
    await page.getByText('1 in all').waitFor();
    expect(await page.getByLabel('Id or tag').inputValue()).toBe('order:42');
    expect(await pageWidth(page)).toBe(320);

    await section(page, 'Jobs').getByRole('link', { name: 'Payments.charge' }).click();
    await page.getByText('Attempt 2').waitFor();
    expect(await page.locator('.trace').textContent()).toMatch(
      /^CardDeclined: 402\n.*Caused by: RangeError: over the limit/s,
    );
    expect(await page.locator('tbody summary').count()).toBe(2);
    expect(await pageWidth(page)).toBe(320);
    await page.getByRole('button', { name: 'Retry' }).click();
    await page.locator('.job').getByText('Completed').waitFor();
    expect(await page.locator('tbody .name').allTextContents()).toEqual([
      'Attempt 1 after retry 1Completed',
      'Attempt 2Failed',
      'Attempt 1Failed',
    ]);

    await page.goBack();
    const [reminder] = (await jobs.list({ state: 'delayed' })).items;
    await search(reminder.id.toUpperCase());
    await page.getByText('for its delay to end').waitFor();
    await page.getByRole('button', { name: 'Run now' }).click();
    await until(() => payments.charged.length === 2);
  });

  it('filters, pages, and cancels all that match', async () => {
    const { origin, payments, jobs } = await serveShop(engine);
    await jobs.pause('exports');
    await payments.export(1);
    for (const order of range(25)) await payments.remind(order);
    const page = await open(`${origin}/tasks#/jobs`);
    await page.getByLabel('Queue').selectOption('exports');
    await page.getByText('for its queue to be resumed').waitFor();
    await page.getByRole('link', { name: 'Clear the filter' }).click();
    await page.getByLabel('Method').fill('Payments.remind');
    await page.keyboard.press('Enter');
    await page.getByText('25 in all · page 1').waitFor();
    await page.getByRole('button', { name: 'Next page' }).click();
    await page.getByText('order 1', { exact: true }).waitFor();
    expect(await page.locator('tbody tr').count()).toBe(5);

    await page.getByRole('button', { name: 'Cancel all' }).click();
    await page.getByRole('button', { name: 'Cancel 25 jobs' }).click();
    await page.getByText('Cancelled: 25 jobs.').waitFor();
    expect(await jobs.count({ state: 'cancelled' })).toBe(25);
    expect(await jobs.count({ state: 'waiting' })).toBe(1);
  });

  it('shows an outage of the store at the top, and its end', async () => {
    const proxy = closeAfterTest(await proxyTo(urlOf(engine)));
    const { origin } = await serveShop(engine, { url: proxy.url });
    const page = await open(`${origin}/tasks#/jobs`);
    await page.getByText('No job matches.').waitFor();
    proxy.cut();
    await page.locator('#connection', { hasText: 'Outage' }).waitFor();
    await alerts(page).getByText('The job store is failing.').waitFor();
    proxy.mend();
    await page.locator('#connection', { hasText: 'Live' }).waitFor();
  });

  it('lists and pauses stored schedules', async () => {
    const { app, origin, payments } = await serveShop(engine);
    const schedules = app.get(StoredSchedules);
    await schedules.upsert('remind:acme', { every: '1h' }, payments.remind, [1]);
    const page = await open(`${origin}/tasks`);
    await page.getByRole('link', { name: 'Schedules' }).click();
    await page.getByText('every 1 h').waitFor();
    await page.getByRole('button', { name: 'Pause remind:acme' }).click();
    await page.getByRole('button', { name: 'Resume remind:acme', disabled: false }).waitFor();
    expect(await schedules.get('remind:acme')).toMatchObject({ isPaused: true });
    await page.keyboard.press('Enter');
    await page.getByText(/^in \d+/).waitFor();
  });
});

describe('durable jobs on the page', () => {
  it('shows progress, and arguments and results only through the formatters', async () => {
    const formatResult = (result: unknown) => `${(result as { rows: number }).rows} rows`;
    const shown = await serveShop('postgres', { dashboard: { formatResult } });
    await shown.payments.export(1);
    const page = await open(`${shown.origin}/tasks`);
    await section(page, 'Running tasks').getByRole('link', { name: 'Payments.export' }).click();
    await page.locator('progress[value="0.25"]').waitFor();
    shown.payments.release.open();
    await page.getByText('4 rows').waitFor();

    const hidden = await serveShop('postgres', { dashboard: { formatArguments: undefined } });
    hidden.payments.release.open();
    await hidden.payments.export(1);
    await hidden.kill([2], declined);
    const { items } = await hidden.jobs.list();
    await hidden.jobs.finished(items[1].id);
    const views = ['jobs', 'failures', ...items.map(({ id }) => `job?id=${id}`)];
    const answers = await Promise.all(views.map(hidden.read));
    expect(answers[3].job).toMatchObject({ hasResult: true });
    expect(JSON.stringify(answers)).not.toMatch(/(card|result)-secret/);
  });

  it("sets a queue's concurrency by keyboard, and gives the configured one back", async () => {
    const { origin, runtime } = await serveShop('postgres');
    const slots = () => runtime.executors.find('durable:payments')!.limits.maxPoolSize;
    const configured = slots();
    const page = await open(`${origin}/tasks`);
    const enter = async (text: string) => {
      await page
        .getByRole('button', { name: 'Concurrency of payments', disabled: false })
        .press('Enter');
      await page.locator('#concurrency:focus').fill(text);
      await page.keyboard.press('Enter');
    };
    await enter('many');
    await page.getByRole('dialog').getByText("concurrency of 'payments' must be").waitFor();
    expect(await page.locator('#concurrency:focus').inputValue()).toBe('many');
    await page.locator('#concurrency').fill(' 20 ');
    await page.keyboard.press('Enter');
    await page.getByText('concurrency set to 20').waitFor();
    await until(() => slots() === 20);
    await enter('');
    await until(() => slots() === configured);
  });

  it('counts retries, recoveries and dead letters apart, and a postponement as none', async () => {
    const { payments, read, kill, jobs, uncaught } = await serveShop('postgres');
    await payments.postpone(1);
    await payments.refund(2);
    await kill([3, 4], declined);
    await until(async () => (await jobs.count({ state: ['completed', 'delayed'] })) === 2);
    await until(() => uncaught.length === 2);

    expect((await read('executors')).recent).toEqual({
      ...{ completed: 0, retried: 3, recovered: 1, failed: 2, rejected: 0 },
    });
    const { items } = await read('failures');
    expect(items).toHaveLength(2);
    expect(items).toContainEqual(
      expect.objectContaining({
        counts: { retried: 2, failed: 2 },
        arguments: expect.stringMatching(/order/),
      }),
    );
  });

  it('takes an attempt on a thread for one at its job, which links to its worker', async () => {
    const cpu = threadPool({ entry: new URL('thread.module.mjs', import.meta.url), threads: 1 });
    const setup = { providers: [Reports], core: { executors: { cpu } } };
    const { app, origin, read, jobs, uncaught } = await serveShop('postgres', setup);
    await app.get(Reports).render('no paper');
    await until(() => uncaught.length === 1);
    expect((await read('executors')).recent).toMatchObject({ retried: 1, failed: 1 });

    const { id } = await enqueued(app.get(Reports).render());
    const page = await open(`${origin}/tasks`);
    await section(page, 'Running tasks').getByRole('link', { name: 'Reports.render' }).click();
    await section(page, 'Job')
      .getByRole('link', { name: `pid ${process.pid}` })
      .click();
    await section(page, 'Worker').getByRole('link', { name: 'Reports.render' }).waitFor();
    await jobs.cancel(id);
  });

  it('costs the store the same for twenty open pages as for one', async () => {
    const { read, jobs, kill } = await serveShop('postgres');
    await kill([1, 2], declined);
    const spies = (
      [
        'health',
        'queueStats',
        'workers',
        'outcomes',
        'deadLetterGroups',
        'list',
        'argumentsOf',
      ] as const
    ).map((method) => jest.spyOn(jobs, method));
    const now = jest.spyOn(performance, 'now').mockReturnValue(performance.now());
    const views = ['status', 'dead-letter-groups', 'jobs'];
    await Promise.all(range(20).flatMap(() => views.map(read))).finally(() => now.mockRestore());
    expect(spies.map((spy) => spy.mock.calls.length)).toEqual([1, 1, 1, 2, 1, 1, 2]);
  });

  it('says what is wrong with a filter, and refuses an action on every job', async () => {
    const { read, act, jobs, kill } = await serveShop('postgres');
    await kill([1], declined);
    expect((await read('jobs?state=ded')).message).toMatch(/state.*'dead'/);
    expect((await read('jobs?state=%20DEAD')).items).toHaveLength(1);
    expect((await read('job?id=nope')).message).toMatch(/no such job/);
    const [{ id }] = (await jobs.list()).items;
    expect((await read('selection?among=dead&tag=')).message).toBe('The filter is empty.');
    expect((await act('delete-jobs?state=dead')).status).toBe(400);
    expect((await act(`delete-jobs?id=${id}`)).status).toBe(400);
    expect((await act(`delete-jobs?id=${id}&state=ded`)).status).toBe(400);
    expect((await act(`delete-jobs?id=${id}&state=dead&finishedAt=soon`)).status).toBe(400);
    expect(await jobs.count()).toBe(1);
    await act(`delete-jobs?id=${id}&state=dead`);
    expect(await jobs.count()).toBe(0);
  });

  it('offers no action when it is read-only', async () => {
    const { origin, act, kill } = await serveShop('postgres', { dashboard: { readOnly: true } });
    await kill([1], declined);
    const page = await open(`${origin}/tasks`);
    const buttons = () => page.getByRole('main').getByRole('button').allTextContents();
    await section(page, 'Dead letters').getByRole('link').waitFor();
    expect(await buttons()).toEqual([]);
    await section(page, 'Dead letters').getByRole('link').click();
    await page.getByText('1 in all').waitFor();
    expect(await buttons()).toEqual(['Search']);
    expect((await act('delete-jobs?state=dead')).status).toBe(403);
  });
});
