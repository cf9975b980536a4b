import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import type { Response } from 'express';
import { Async, Retryable, type TaskExecutor } from 'nestjs-async';
import { latch } from '@nestjs-async/test-support';
import { alerts, open, pageWidth, polled, section } from './browser.js';
import { BASIC_AUTH, PLATFORMS, serve, withPassword } from './serve.js';

const fail = (executor: TaskExecutor, name: string, message = 'refused') =>
  executor.submit(() => Promise.reject(new Error(message)), { name }).catch(() => {});

describe('the page in Chromium', () => {
  it.each(PLATFORMS)('follows the load on %s, under a prefix and Basic auth', async (platform) => {
    const { origin, executor } = await serve({
      platform,
      core: { executors: { default: { concurrency: 2, queueCapacity: 3 } } },
      prepare: (app) => app.setGlobalPrefix('api'),
      dashboard: { title: 'Orders', ...BASIC_AUTH },
    });
    const page = await open(`${withPassword(origin)}/api/tasks`);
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
    await section(page, 'Recent failures').locator('summary', { hasText: 'it is full' }).waitFor();
    await alerts(page).getByText('default: 1 call refused').waitFor();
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

  it("warns of calls that 'wait' holds", async () => {
    const pool = { concurrency: 1, queueCapacity: 2, rejectionPolicy: 'wait' } as const;
    const { origin, executor } = await serve({ core: { executors: { default: pool } } });
    const release = latch();
    for (let n = 0; n < 50; n++) void executor.submit(() => release.opened);
    const page = await open(`${origin}/tasks`);
    await alerts(page).getByText('49 calls waiting in this process, 47 of them held').waitFor();
    await page.locator('.tile', { hasText: 'Waiting49' }).waitFor();
    release.open();
    await alerts(page).waitFor({ state: 'detached' });
  });

  it("expands a retrying task's long message", async () => {
    @Injectable()
    class Flaky {
      @Async()
      @Retryable({ backoff: { delay: '1h' } })
      async call() {
        throw new Error(`${'upstream said no '.repeat(60)}THE END`);
      }
    }
    const { app, origin, runtime } = await serve({ providers: [Flaky] });
    void app.get(Flaky).call();
    const running = section(await open(`${origin}/tasks`), 'Running tasks');
    await running.locator('summary').press('Enter');
    await running.getByText('THE END').waitFor();
    expect(await running.locator('pre').isVisible()).toBe(true);
    await runtime.lifecycle.abandon('the test ended');
  });

  it('keeps an open row while others push it off the page, and pages by keyboard', async () => {
    const { origin, executor } = await serve();
    await fail(executor, 'first', 'Order 1 not found');
    const page = await open(`${origin}/tasks`);
    await page.locator('summary').press('Enter');
    const trace = await page.locator('pre').textContent();
    await fail(executor, 'first', 'Order 2 not found');
    await page.locator('#failures').getByText('2 failed').waitFor();
    for (const letter of 'ghijklmnop') await fail(executor, `task-${letter}`);
    await page.getByText('task-p').waitFor();
    expect(await page.locator('tr:first-child summary:focus').textContent()).toBe(
      'Order 1 not found',
    );
    expect(await page.locator('[open] pre').textContent()).toBe(trace);

    await page.getByRole('button', { name: 'Next page of recent failures' }).press('Enter');
    await page.getByText('12 in all · 11 kinds · page 2').waitFor();
    expect(await page.locator('#failures .name').allTextContents()).toEqual(['first']);
    await page.keyboard.press('Shift+Tab');
    await page.keyboard.press('Enter');
    await page.getByText('12 in all · 11 kinds · page 1').waitFor();
  });

  it('keeps what is being read in place on a phone, and shrinks panels again', async () => {
    const core = { executors: { default: { concurrency: 10 } } };
    const { origin, executor } = await serve({ core });
    await fail(executor, 'first');
    const page = await open(`${origin}/tasks`, { viewport: { width: 320, height: 640 } });
    const summary = page.locator('tr', { hasText: 'first' }).locator('summary');
    await summary.click();
    const measure = async () => ({
      top: (await summary.boundingBox())!.y,
      height: (await section(page, 'Running tasks').boundingBox())!.height,
    });
    const before = await measure();

    const release = latch();
    for (const name of ['second', 'third']) await fail(executor, name);
    for (let n = 0; n < 200; n++) void executor.submit(() => release.opened);
    await page.getByText('10 in all').waitFor();
    await page.getByText('third').waitFor();
    await alerts(page).waitFor();
    const loaded = await measure();
    release.open();
    await page.getByText('Nothing is running.').waitFor();
    await alerts(page).waitFor({ state: 'detached' });
    const after = await measure();

    expect(loaded.height).toBeGreaterThan(before.height + 400);
    expect(after.height).toBe(before.height);
    for (const { top } of [loaded, after]) expect(Math.abs(top - before.top)).toBeLessThan(4);
  });

  it('holds a list still under a selection and a pressed button', async () => {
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
  });

  it('asks nothing while it is frozen', async () => {
    const { origin, executor } = await serve();
    const page = await open('about:blank');
    await page.clock.install();
    await page.goto(`${origin}/tasks`);
    await page.getByText('Nothing has failed.').waitFor();
    await page.getByRole('button', { name: 'Freeze' }).click();
    await fail(executor, 'first');
    await page.evaluate(`{
      const send = fetch;
      window.asked = 0;
      window.fetch = (...args) => (asked++, send(...args));
    }`);
    await page.clock.runFor(5000);
    expect(await page.evaluate('asked')).toBe(0);
    await page.getByRole('button', { name: 'Go live' }).click();
    await page.locator('#failures').getByText('first').waitFor();
  });

  it('fetches none of its files on a repeat load', async () => {
    const asked: string[] = [];
    const { origin } = await serve({ dashboard: { authorize: ({ url }) => asked.push(url) > 0 } });
    const page = await open(`${origin}/tasks`);
    await page.getByText('Nothing is running.').waitFor();
    const files = () => asked.splice(0).filter((url) => /\.(js|css)/.test(url));
    expect(files().length).toBeGreaterThan(30);
    await page.reload();
    await page.getByText('Nothing is running.').waitFor();
    expect(files()).toEqual([]);
  });

  it.each<[string, (response: Response) => unknown]>([
    ['a refusal', (response) => response.status(401).json({ message: 'Unauthorized' })],
    ['a redirect', (response) => response.redirect('/login')],
    ['a login page', (response) => response.send('<h1>Sign in</h1>')],
  ])('says that the session has ended when it gets %s, and goes on after it', async (_, answer) => {
    let hasExpired = false;
    const session = (_, response, next) => (hasExpired ? answer(response) : next());
    const { origin } = await serve({ prepare: (app) => app.use(session) });
    const page = await open(`${origin}/tasks`);
    await page.getByText('Live', { exact: true }).waitFor();

    hasExpired = true;
    await page.getByText('Signed out').waitFor();
    await page
      .getByRole('alert')
      .getByText(/session has ended. Reload the page to sign in again/)
      .waitFor();
    await page.getByRole('button', { name: 'Reload' }).waitFor();
    hasExpired = false;
    await page.getByText('Live', { exact: true }).waitFor();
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
    await page
      .getByRole('alert')
      .getByText(/Cannot reach the server.*Trying again/)
      .waitFor();
    await page.getByRole('button', { name: 'Freeze' }).click();
    expect(await page.getByRole('alert').textContent()).toMatch(/\. Go live to try again\.$/);
  });

  it('fits a phone, however long the names are', async () => {
    const long = 'Name'.repeat(40);
    const core = {
      executors: { [long]: { corePoolSize: 0, maxPoolSize: Infinity, queueCapacity: 0 } },
    };
    const { origin, runtime } = await serve({ core, dashboard: { title: long } });
    await fail(runtime.executors.find(long)!, long, long);
    const page = await open(`${origin}/tasks`, { viewport: { width: 320, height: 700 } });
    await page.locator('summary').click();
    await page.getByRole('group', { name: long }).getByText('Idle').waitFor();
    await page.getByText('of ∞').waitFor();
    await page.getByText(`pid ${process.pid}`).waitFor();
    expect(await pageWidth(page)).toBe(320);
  });
});
