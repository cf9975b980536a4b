import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { proxyOf, Retryable } from 'nestjs-async';
import type { DashboardOptions } from 'nestjs-async/dashboard';
import { enqueued, withJobOptions } from 'nestjs-async/durable';
import { currentWorkflow, Step, Workflow } from 'nestjs-async/workflows';
import { until } from '@nestjs-async/test-support';
import { aborted } from '@nestjs-async/test-support/durable-behaviour/start';
import { open, pageWidth, PHONE } from './browser.js';
import { Approved, Checkout, Warehouse, WITH_CHECKOUT } from './checkout.js';
import { declined, ENGINES, useShop } from './shop.js';

const { serveShop } = useShop();

describe.each(ENGINES)("a workflow's page, on %s", (engine) => {
  async function serveCheckout(dashboard: Partial<DashboardOptions> = {}) {
    const served = await serveShop(engine, { ...WITH_CHECKOUT, dashboard });
    const { app, origin } = served;
    const openJob = (id: string, options = {}) => open(`${origin}/tasks#/job?id=${id}`, options);
    return { ...served, openJob, checkout: app.get(Checkout), warehouse: app.get(Warehouse) };
  }

  it('says what it waits for, ends only the sleep that was named, and cancels', async () => {
    const formatResult = (result, name) => (name === 'Approved' ? `by ${result.by}` : undefined);
    const { checkout, warehouse, jobs, openJob, read, act } = await serveCheckout({ formatResult });
    const { id } = await enqueued(checkout.run(7));
    const page = await openJob(id, PHONE);
    const step = (name: string) => page.locator('.timeline tbody tr', { hasText: name });
    await page.getByText('waitFor#1 waits for the signal Approved, with no timeout').waitFor();
    await step('Warehouse.reserve#1').getByText('order 7').waitFor();
    expect(await page.getByRole('button', { name: 'Run now' }).count()).toBe(0);

    await jobs.signal(id, new Approved('ann'));
    await step('waitFor#1').getByText('→ by ann').waitFor();
    await page.getByText(/sleep#1 waits for its sleep to end, in 1 h 59 min/).waitFor();
    expect(JSON.stringify(await read(`steps?id=${id}&last=9`))).not.toContain('secret');
    await page.getByRole('button', { name: 'End the sleep sleep#1' }).click();
    await page.getByRole('dialog').getByRole('button', { name: 'End the sleep' }).click();
    await page.getByText('sleep#2 waits').waitFor();
    expect((await act(`end-sleep?id=${id}&step=sleep%231`)).status).toBe(409);

    await page.getByRole('button', { name: 'Cancel Checkout.run' }).click();
    await page.getByRole('dialog').getByText('runs the undos').waitFor();
    await page.getByRole('button', { name: 'Cancel this workflow' }).click();
    await step('Warehouse.reserve#1').getByText('Undone').waitFor();
    await step('sleep#2').getByText('Abandoned').waitFor();
    expect([warehouse.log, await pageWidth(page)]).toEqual([['reserve', 'release'], 320]);
  });

  it('lets "Run now" end a delay or a backoff, and never a sleep', async () => {
    const failed = new Set<number>();
    @Injectable()
    class Trial {
      @Workflow()
      async run(order: number) {
        await proxyOf(this).ship(order);
        await currentWorkflow().sleep('30d');
      }

      @Step()
      @Retryable({ maxAttempts: 2, backoff: '1h' })
      async ship(order: number) {
        if (failed.has(order)) return;
        failed.add(order);
        throw new RangeError('no courier');
      }
    }
    const { app, origin, jobs, payments, act } = await serveShop(engine, { providers: [Trial] });
    const reaches = (id: string, reason: string) =>
      until(async () => (await jobs.get(id))?.waitingFor === reason);
    const runNow = async (id: string) => (await act(`promote-jobs?id=${id}&state=delayed`)).json();
    const trial = withJobOptions(app.get(Trial), { delay: '1h' });
    const ids: string[] = [];
    for (const order of [1, 2, 3]) {
      const { id } = await enqueued(trial.run(order));
      expect(await runNow(id)).toEqual({ count: 1 });
      await reaches(id, 'retry');
      ids.push(id);
    }
    await jobs.promote(ids[0]);
    await reaches(ids[0], 'sleep');
    expect(await runNow(ids[0])).toEqual({ count: 0 });

    await payments.remind(4);
    const page = await open(`${origin}/tasks#/jobs?state=delayed`);
    await page.getByRole('button', { name: 'Run all now' }).click();
    const proceed = page.getByRole('button', { name: 'Run 3 jobs now' });
    await proceed.waitFor();
    await jobs.promote(ids[1]);
    await reaches(ids[1], 'sleep');
    await proceed.click();
    await page.getByText('Made due now: 2 jobs. Left alone: 1 job.').waitFor();
    for (const id of ids) await reaches(id, 'sleep');
  });

  it('says that the children of one that is deleted go on', async () => {
    const { checkout, jobs, openJob } = await serveCheckout();
    const { id } = await enqueued(checkout.bill(0));
    await until(async () => (await jobs.count({ state: 'delayed' })) === 2);
    const page = await openJob(id);
    await page.getByRole('button', { name: 'Delete Checkout.bill' }).click();
    await page.getByRole('dialog').getByText('its children go on').waitFor();
  });

  it('shows the attempts of a failed step, and retries from there or from earlier', async () => {
    const { checkout, warehouse, jobs, openJob, act } = await serveCheckout();
    warehouse.isDown = true;
    const { id } = await enqueued(checkout.express(7));
    const page = await openJob(id);
    await page.getByText('Warehouse.ship#1 has failed').waitFor();
    const { finishedAt } = await jobs.finished(id);
    await page.getByRole('button', { name: 'Retry Checkout.express' }).press('Enter');
    await page.getByText('4 failed attempts').press('Enter');
    await page.locator('.failures').getByText('Attempt 2 after retry 1').waitFor();
    await jobs.finished(id);
    const stale = { id, state: 'dead', finishedAt: finishedAt!.toISOString() };
    const query = new URLSearchParams({ ...stale, step: 'Warehouse.reserve#1' });
    expect([(await act(`retry-from?${query}`)).status, warehouse.log]).toEqual([409, ['reserve']]);

    warehouse.isDown = false;
    await page.reload();
    await page.getByRole('button', { name: 'Retry from here Warehouse.reserve#1' }).click();
    await page.getByRole('button', { name: 'Retry from this step' }).click();
    await page.locator('.job').getByText('Completed').waitFor();
    expect(warehouse.log).toEqual(['reserve', 'reserve', 'ship']);
    await page.getByText('Run 3 of the workflow, after a retry').waitFor();
  });

  it('tells apart the runs that share an attempt', async () => {
    let calls = 0;
    @Injectable()
    class Delivery {
      @Workflow()
      async run() {
        await proxyOf(this).drive();
        throw new TypeError('a bug');
      }

      @Step()
      async drive() {
        if (++calls === 1) throw await aborted();
      }
    }
    const setup = { providers: [Delivery], core: { shutdownTimeout: 500 } };
    const first = await serveShop(engine, setup);
    const { id } = await enqueued(first.app.get(Delivery).run());
    await until(() => calls === 1);
    await first.app.close();
    const { origin, jobs } = await serveShop(engine, { ...setup, store: first.store });
    await jobs.finished(id);
    const page = await open(`${origin}/tasks#/job?id=${id}`);
    await page.getByText('Run 1 of the workflow').waitFor();
    await page.getByText(/Run 2 of the workflow, after (an interruption|a crash)/).waitFor();
  });

  it('cancels a dead one, which runs its undos', async () => {
    const { checkout, warehouse, openJob } = await serveCheckout();
    warehouse.isDown = true;
    const page = await openJob((await enqueued(checkout.express(7))).id, PHONE);
    await page.getByRole('button', { name: 'Retry Checkout.express' }).waitFor();
    warehouse.isDown = false;
    expect(await pageWidth(page)).toBe(320);
    await page.getByRole('button', { name: 'Cancel Checkout.express' }).click();
    await page.getByRole('button', { name: 'Cancel this workflow' }).click();
    await page.locator('.timeline').getByText('Undone').waitFor();
    expect(warehouse.log).toEqual(['reserve', 'release']);
  });

  it('has a bar for each join, which leads to its own children, the failed ones first', async () => {
    const { checkout, payments, jobs, openJob } = await serveCheckout();
    payments.failWith = (order) => order <= 2 && declined();
    const { id } = await enqueued(checkout.bill(25));
    await until(async () => (await jobs.count({ state: ['dead', 'completed'] })) === 26);
    const page = await openJob(id);
    const timeline = page.locator('.timeline');
    await timeline.getByRole('img', { name: '2 dead, 23 completed, 1 unfinished' }).waitFor();

    await timeline.getByRole('link', { name: '26 children' }).click();
    const states = () => page.locator('[data-label=State] .badge').allTextContents();
    await page.getByText('page 1').waitFor();
    expect(await states()).toEqual(['Dead', 'Dead', 'Delayed', ...Array(17).fill('Completed')]);
    await page.getByRole('button', { name: 'Next page' }).click();
    await page.getByText('page 2').waitFor();
    expect(await states()).toEqual(Array(6).fill('Completed'));
    await page.locator('tbody').getByRole('link', { name: 'Payments.charge' }).first().click();
    await page.getByRole('link', { name: 'workflow …' }).click();
    await page.getByText('join#2 waits for its children').waitFor();

    await timeline.getByRole('link', { name: '1 completed' }).click();
    await page.getByText('1 in all').waitFor();
    expect(await page.locator('tbody code').allTextContents()).toEqual(['order 100']);
    await expect(jobs.count({ join: 'join#2' })).rejects.toThrow("needs 'parent'");
  });

  it('shows the latest steps of a long one, and no value without a formatter', async () => {
    const { checkout, jobs, openJob } = await serveCheckout({ formatArguments: undefined });
    const { id } = await enqueued(checkout.restock(60));
    await jobs.finished(id);
    const page = await openJob(id);
    await page.getByText('10 earlier steps').waitFor();
    await page.getByRole('button', { name: 'Show more' }).click();
    await page.getByText('Warehouse.ship#1Completed').waitFor();
    expect(await page.locator('.timeline code').count()).toBe(0);
  });
});
