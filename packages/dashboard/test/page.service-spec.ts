import { describe, expect, it } from '@jest/globals';
import type { TaskExecutor } from 'nestjs-async';
import { latch } from '@nestjs-async/test-support';
import { open, polled, section } from './browser.js';
import { PLATFORMS, serve } from './serve.js';

const fail = (executor: TaskExecutor, name: string, message = 'refused') =>
  executor.submit(() => Promise.reject(new Error(message)), { name }).catch(() => {});

describe('the page in Chromium', () => {
  it.each(PLATFORMS)('follows the load on %s, under a prefix and Basic auth', async (platform) => {
    const { origin, executor } = await serve({
      platform,
      core: { executors: { default: { concurrency: 2, queueCapacity: 3 } } },
      prepare: (app) => app.setGlobalPrefix('api'),
      dashboard: {
        title: 'Orders',
        challenge: 'Basic realm="tasks"',
        authorize: async ({ headers }) => headers.authorization === `Basic ${btoa('ops:pw')}`,
      },
    });
    const page = await open(`${origin.replace('//', '//ops:pw@')}/api/tasks`);
    await page.getByText('Nothing is running.').waitFor();
    await page.getByText('Idle').waitFor();
    expect(await page.title()).toBe('Orders');
    expect(await page.locator('section > header').allTextContents()).toEqual([
      expect.stringMatching(/^ExecutorsThis process/),
      'Running tasksThis process',
      'Recent failuresThis process',
    ]);

    const release = latch();
    for (let n = 0; n < 6; n++) void executor.submit(() => release.opened, { name: 'Mailer.send' });
    await page.getByRole('img', { name: 'Queue of default: at most 3' }).waitFor();
    await page.getByRole('img', { name: 'Rejected of default: at most 1' }).waitFor();
    await section(page, 'Running tasks')
      .getByRole('row', { name: /default-2 \d+ s/ })
      .waitFor();
    await section(page, 'Recent failures').getByText('it is full').waitFor();
    const paint = `document.querySelector('.active canvas').getContext('2d')
      .getImageData(0, 0, 999, 5).data.some(Boolean)`;
    expect(await page.evaluate(paint)).toBe(true);

    release.open();
    await page.getByText('5 completed').waitFor();
  });

  it('shows markup as text', async () => {
    const markup = '<img src=x onerror="document.title=1"></td><b>';
    const dashboard = { title: markup, formatArguments: () => markup };
    const core = { executors: { [markup]: { concurrency: 1 } } };
    const { origin, executor } = await serve({ dashboard, core });
    await fail(executor, markup, markup);
    const page = await open(`${origin}/tasks/`);
    await page.getByRole('listitem').getByText(markup).waitFor();
    await page.locator('summary').waitFor();

    expect(await page.locator('#failures :is(.name, code, summary)').allTextContents()).toEqual(
      Array(3).fill(markup),
    );
    expect(await page.locator('main img, h1 img').count()).toBe(0);
  });

  it('keeps the focus and open details while rows move, and pages by keyboard', async () => {
    const { origin, executor } = await serve();
    for (let n = 0; n < 11; n++) await fail(executor, `task-${n}`, `error-${n}`);
    const page = await open(`${origin}/tasks`);
    await page.locator('summary', { hasText: 'error-5' }).press('Enter');
    await fail(executor, 'task-5', 'error-5');
    await page.locator('#failures tbody tr:first-child', { hasText: 'task-5' }).waitFor();
    expect(await page.locator('details[open] > summary:focus').textContent()).toBe('error-5');

    await page.getByRole('button', { name: 'Next page of recent failures' }).press('Enter');
    await page.getByText('task-0', { exact: true }).waitFor();
    expect(await page.locator('#failures tbody tr').count()).toBe(1);
    await page.keyboard.press('Shift+Tab');
    await page.keyboard.press('Enter');
    await page.getByText('11 in all · page 1').waitFor();
  });

  it('holds a list still under a selection, a pressed button and Freeze', async () => {
    const { origin, executor } = await serve();
    await fail(executor, 'first');
    const page = await open(`${origin}/tasks`);
    const row = (name: string) => page.locator('#failures .name', { hasText: name });

    await row('first').selectText();
    await fail(executor, 'second');
    await polled(page, 'failures');
    expect(await page.evaluate('getSelection().toString().trim()')).toBe('first');
    expect(await row('second').count()).toBe(0);
    expect(await page.locator('.held').getAttribute('id')).toBe('failures');
    await page.getByRole('heading', { level: 1 }).click();
    await row('second').waitFor();

    await page.locator('summary').first().hover();
    await page.mouse.down();
    await fail(executor, 'third');
    await polled(page, 'failures');
    await page.mouse.up();
    await row('third').waitFor();
    expect(await page.locator('tr:has(details[open]) .name').textContent()).toBe('second');

    await page.getByRole('button', { name: 'Freeze' }).click();
    await fail(executor, 'fourth');
    // A frozen page does nothing that could be waited for. Two polls would fit in this time.
    await page.waitForTimeout(2000);
    expect(await row('fourth').count()).toBe(0);
    await page.getByRole('button', { name: 'Go live' }).click();
    await row('fourth').waitFor();
  });

  it('says when it is refused or cannot reach the server, and recovers', async () => {
    let isAllowed = true;
    const { app, origin } = await serve({ dashboard: { authorize: () => isAllowed } });
    const page = await open(`${origin}/tasks`);
    await page.getByText('Live', { exact: true }).waitFor();

    isAllowed = false;
    await page.getByRole('alert').getByText('You are not allowed').waitFor();
    isAllowed = true;
    await page.getByText('Live', { exact: true }).waitFor();
    expect(await page.getByRole('alert').textContent()).toBe('');

    await app.close();
    await page.getByRole('alert').getByText('Cannot reach the server').waitFor();
  });

  it('fits a phone, however long the names are', async () => {
    const long = 'Name'.repeat(40);
    const core = {
      executors: { [long]: { corePoolSize: 0, maxPoolSize: Infinity, queueCapacity: 0 } },
    };
    const { origin, runtime } = await serve({ core, dashboard: { title: long } });
    await fail(runtime.executors.find(long)!, long, long);
    const page = await open(`${origin}/tasks`, { viewport: { width: 340, height: 700 } });
    await page.locator('summary').click();
    await page.getByRole('group', { name: long }).getByText('Idle').waitFor();
    await page.getByText('of ∞').waitFor();
    expect(await page.evaluate('document.documentElement.scrollWidth')).toBeLessThanOrEqual(340);
  });
});
