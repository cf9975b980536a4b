import { describe, expect, it } from '@jest/globals';
import { withJobOptions } from 'nestjs-async/durable';
import { until } from '@nestjs-async/test-support';
import { open, polled, section, spotOf } from './browser.js';
import { declined, ENGINES, range, useShop } from './shop.js';

const { serveShop } = useShop();

describe.each(ENGINES)('an action does only what was confirmed, on %s', (engine) => {
  it.each([
    ['Delete', 'Deleted'],
    ['Retry', 'Put back in the queue'],
  ])('%s all spares older jobs that die while its dialog is open', async (action, done) => {
    const { origin, payments, jobs, kill } = await serveShop(engine);
    const later = withJobOptions(payments, { delay: '1h' });
    for (const order of range(5, 10)) await later.charge(order);
    await kill([1, 2], declined);
    const page = await open(`${origin}/tasks`);
    await page.getByRole('button', { name: `${action} all` }).click();
    const proceed = page.getByRole('button', { name: `${action} 2 jobs` });
    await proceed.waitFor();

    payments.failWith = (order) => order >= 10 && declined();
    await jobs.promoteAll();
    await until(async () => (await jobs.count({ state: 'dead' })) === 7);
    await jobs.pause('payments');
    await proceed.click();
    await page.getByText(`${done}: 2 jobs.`).waitFor();
    const { items } = await jobs.list({ state: 'dead' });
    expect(items.map(({ tags }) => tags[0]).sort()).toEqual(range(5, 10).map((n) => `order:${n}`));
  });

  it('refuses to delete a dead letter that was retried, even if it has died again', async () => {
    const { origin, payments, jobs, kill } = await serveShop(engine);
    await kill([1], declined);
    const [{ id }] = (await jobs.list()).items;
    const page = await open(`${origin}/tasks#/job?id=${id}`);
    async function deleteAfter(change: () => Promise<unknown>) {
      await page.getByRole('button', { name: 'Delete Payments', disabled: false }).click();
      await change();
      const answer = page.waitForResponse(/delete-jobs/);
      await page.getByRole('button', { name: 'Delete this job' }).click();
      await answer;
      await page.getByText('Nothing was done: that job has changed').waitFor();
      return (await jobs.get(id))?.state;
    }

    payments.failWith = declined;
    expect(await deleteAfter(() => jobs.retry(id).then(() => jobs.finished(id)))).toBe('dead');
    await jobs.pause('payments');
    expect(await deleteAfter(() => jobs.retry(id))).toBe('waiting');
  });

  it('runs now only the delayed jobs that it has counted', async () => {
    const { origin, payments, jobs } = await serveShop(engine);
    for (const order of [1, 2]) await payments.remind(order);
    const page = await open(`${origin}/tasks#/jobs?state=delayed`);
    await page.getByRole('button', { name: 'Run all now' }).click();
    const proceed = page.getByRole('button', { name: 'Run 2 jobs now' });
    await proceed.waitFor();
    await payments.remind(3);
    await proceed.click();

    await page.getByText('Made due now: 2 jobs.').waitFor();
    expect((await jobs.list({ state: 'delayed' })).items).toMatchObject([{ tags: ['order:3'] }]);
  });

  it('cancels more than 1,000 jobs, but none that has changed or came later', async () => {
    const { origin, payments, jobs } = await serveShop(engine);
    await jobs.pause('payments');
    await Promise.all(range(1100).map((order) => payments.remind(order)));
    const longId = withJobOptions(payments, { id: 'é&id= '.repeat(30).trim() });
    await longId.remind(0);
    const page = await open(`${origin}/tasks#/jobs?state=delayed`);
    await page.getByRole('button', { name: 'Cancel all' }).click();
    const proceed = page.getByRole('button', { name: 'Cancel 1,101 jobs' });
    await proceed.waitFor();
    await jobs.promoteAll({ tag: 'order:7' });
    await payments.remind(2000);
    await proceed.click();

    await page.getByText('Cancelled: 1,100 jobs. Left alone: 1 job.').waitFor();
    const { items } = await jobs.list({ state: ['waiting', 'delayed'] });
    expect(items.map(({ tags }) => tags[0])).toEqual(['order:2000', 'order:7']);
  });
});

describe('a dialog', () => {
  it('takes a double click for one click, both to open and to confirm', async () => {
    const { origin, jobs, kill } = await serveShop('postgres');
    await kill(range(8), declined);
    const page = await open(`${origin}/tasks#/jobs?state=dead`);
    await page.getByRole('button', { name: 'Delete Payments.charge order 8' }).dblclick();
    // Words lie behind the button, wherever it is.
    await page.evaluate(`{
      const words = document.body.appendChild(document.createElement('p'));
      words.textContent = 'word '.repeat(5000);
      words.style.cssText = 'position: fixed; inset: 0; word-break: break-all';
    }`);
    await page.mouse.dblclick(...(await spotOf(page.locator('#proceed'))));
    await page.getByText('7 in all').waitFor();
    expect(await page.evaluate('getSelection().toString()')).toBe('');

    await kill([9, 10], declined);
    await page.getByText('9 in all').waitFor();
    expect(await jobs.count()).toBe(9);
  });

  it('does nothing if the session has ended while it was open', async () => {
    let isSignedIn = true;
    const dashboard = { authorize: () => isSignedIn };
    const { origin, jobs, kill } = await serveShop('postgres', { dashboard });
    await kill([1, 2], declined);
    const page = await open(`${origin}/tasks`);
    await section(page, 'Dead letters').getByRole('button', { name: 'Delete all' }).click();
    await page.getByRole('dialog').waitFor();
    isSignedIn = false;
    await page.getByRole('button', { name: 'Delete 2 jobs' }).click();
    await page.getByText(/not allowed.*It stopped after 0 of 2 jobs/).waitFor();
    await page.getByText('Signed out').waitFor();
    isSignedIn = true;
    await polled(page, 'status');
    expect(await jobs.count()).toBe(2);
  });
});
