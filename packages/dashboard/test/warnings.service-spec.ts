import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Recover } from 'nestjs-async';
import { Durable } from 'nestjs-async/durable';
import { Workflow } from 'nestjs-async/workflows';
import { until } from '@nestjs-async/test-support';
import { alerts, open, pageWidth, PHONE, polled, section, spotOf } from './browser.js';
import { declined, ENGINES, range, useShop } from './shop.js';

const { serveShop } = useShop();

/** A provider with one method for each of these queues. */
const providersFor = (queues: string[]) =>
  queues.map((queue) => {
    @Injectable()
    class Idle {
      @Durable(queue, { name: `${queue}.run` })
      async run() {}
    }
    return Idle;
  });

class Refused extends Error {}

@Injectable()
class Orders {
  @Workflow()
  async place(outcome: string) {
    if (outcome === 'refused') throw new Refused();
    if (outcome === 'dead') throw new TypeError('a bug');
  }

  @Recover(Refused)
  async apologise() {}
}

describe.each(ENGINES)('warnings and workers, on %s', (engine) => {
  it('says what holds a backlog', async () => {
    const { origin, payments } = await serveShop(engine);
    await Promise.all(range(120).flatMap((n) => [payments.payOut(n), payments.export(n)]));
    const page = await open(`${origin}/tasks`);
    await alerts(page)
      .getByText(/^payments: 119 jobs.* They wait for a rate limit\.$/)
      .waitFor();
    await alerts(page)
      .getByText(/^exports: .* They wait for a free slot\.$/)
      .waitFor();
    payments.release.open();
  });

  it('warns of a failing method and of new dead letters, until they are cleared up', async () => {
    const { origin, payments, jobs, kill } = await serveShop(engine);
    await kill(range(61), declined);
    const page = await open(`${origin}/tasks`);
    await alerts(page).getByText('Payments.charge: 122 of its last 122 attempts').waitFor();
    await alerts(page).getByText('Payments.charge: 61 new dead letters').waitFor();
    await section(page, 'Dead letters').getByText('61 in all · 1 kind').waitFor();
    await section(page, 'Recent failures').getByText('122 in all · 1 kind').waitFor();

    await jobs.retryAll();
    await Promise.all(range(70).map((order) => payments.charge(order)));
    await page.getByText('Nothing needs attention.').waitFor();
  });

  it("takes a job's @Recover for a failure, and not a workflow's", async () => {
    const { origin, app, payments, jobs } = await serveShop(engine, { providers: [Orders] });
    const place = async (...outcomes: string[]) => {
      for (const outcome of outcomes) await app.get(Orders).place(outcome);
    };
    await place('shipped', 'dead', 'refused', 'refused', 'refused');
    for (const order of range(5)) await payments.refund(order);
    await until(async () => (await jobs.count({ state: ['completed', 'dead'] })) === 10);
    const page = await open(`${origin}/tasks`);
    await alerts(page).getByText('Payments.refund: 10 of its last 10 attempts').waitFor();
    await alerts(page).getByText('Orders.place: 1 new dead letter').waitFor();
    expect(await alerts(page).getByText('attempts have failed').count()).toBe(1);
    await section(page, 'Durable queues').getByText('Last hour shows activity').waitFor();

    await place(...Array(5).fill('dead'));
    await alerts(page).getByText('Orders.place: 6 of its last 10 attempts').waitFor();
  });

  it('warns of a queue with no worker, and follows a worker from its start to its end', async () => {
    const web = await serveShop(engine, { durable: { workers: false } });
    await web.payments.export(7);
    await web.payments.remind(8);
    const page = await open(`${web.origin}/tasks#/workers`, PHONE);
    await page.getByText('No worker is running').waitFor();
    await alerts(page).getByText('exports: no worker serves this queue. 1 job waiting').waitFor();
    await alerts(page).getByText('payments: no worker serves this queue. 1 job delayed').waitFor();

    const worker = await serveShop(engine, { store: web.store });
    const row = section(page, 'Workers').getByRole('row', { name: `pid ${process.pid}` });
    await row.getByText('order:7').waitFor();
    await page.getByText('Nothing needs attention.').waitFor();
    expect(await row.locator('[data-label=Queues] a').allTextContents()).toEqual(
      expect.arrayContaining(['exports', 'payments']),
    );
    expect(await pageWidth(page)).toBe(320);

    await row.getByRole('link', { name: 'Payments.export' }).click();
    await section(page, 'Job')
      .getByRole('link', { name: `pid ${process.pid}` })
      .click();
    await section(page, 'Worker').getByText('order:7').waitFor();
    worker.payments.release.open();
    await page.getByText('Nothing is running').waitFor();
    await worker.app.close();
    await page.getByText('That worker has stopped').waitFor();
    await page.goBack();
    await page.getByRole('link', { name: '(gone)' }).waitFor();
  });
});

describe('warnings', () => {
  it('come the worst first, and can all be reached', async () => {
    const empty = range(6).map((n) => `empty${n}`);
    const { origin, payments, jobs } = await serveShop('postgres', {
      providers: providersFor(empty),
    });
    for (const queue of empty) await jobs.pause(queue);
    await Promise.all(range(120).map((order) => payments.payOut(order)));
    const page = await open(`${origin}/tasks`);
    const titles = () => alerts(page).locator('b:visible').allTextContents();
    await page.getByRole('button', { name: '2 more' }).waitFor();
    expect(await titles()).toEqual(['Backlog', ...Array(4).fill('Paused')]);
    await page.getByRole('button', { name: '2 more' }).press('Enter');
    expect(await titles()).toHaveLength(7);
    await page.keyboard.press('Enter');
    expect(await titles()).toHaveLength(5);
  });

  it.each([
    ['mouse', {}],
    ['finger', PHONE],
  ])('move nothing under the %s as they come and go', async (pointer, options) => {
    // More than one page of them, where those that need attention come first.
    const providers = providersFor(range(10).map((n) => `a${n}`));
    const { origin, jobs, kill } = await serveShop('postgres', { providers });
    await jobs.pause('a1');
    const page = await open(`${origin}/tasks`, options);
    const ready = (name: string) => page.getByRole('button', { name, disabled: false });
    const paused = async () =>
      (await jobs.queueStats()).filter(({ isPaused }) => isPaused).map(({ queue }) => queue);
    const spot = await spotOf(ready('Pause a3'));
    const press = () =>
      pointer === 'mouse' ? page.mouse.click(...spot) : page.touchscreen.tap(...spot);

    await press();
    await ready('Resume a3').waitFor();
    await kill(range(5), declined);
    await until(async () => (await alerts(page).count()) === 4);
    await polled(page, 'status');
    await press();
    await ready('Pause a3').waitFor();
    expect(await paused()).toEqual(['a1']);

    await jobs.resume('a1');
    await until(async () => (await alerts(page).count()) === 2);
    const [x, y] = await spotOf(ready('Pause a3'));
    expect(Math.hypot(x - spot[0], y - spot[1])).toBeLessThan(2);
  });
});
