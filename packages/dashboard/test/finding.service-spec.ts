import { describe, expect, it } from '@jest/globals';
import { open, pageWidth, PHONE, section } from './browser.js';
import { declined, ENGINES, range, useShop } from './shop.js';

const { serveShop } = useShop();

describe.each(ENGINES)('searching for jobs, on %s', (engine) => {
  it('finds them by a short id, in any case, and by part of a name', async () => {
    const { origin, payments, jobs, kill } = await serveShop(engine);
    await kill([65], declined);
    await payments.remind(650);
    const [{ id }] = (await jobs.list({ state: 'dead' })).items;
    const page = await open(`${origin}/tasks#/jobs`);
    const orders = () => page.locator('td code').allTextContents();
    async function search(label: string, text: string) {
      await page.goto(`${origin}/tasks#/jobs`);
      await page.getByText('2 in all').waitFor();
      await page.getByLabel(label).fill(text);
      await page.keyboard.press('Enter');
    }

    for (const [label, text, suggested, found] of [
      ['Id or tag', `…${id.slice(-8)}`, [id], ['order 65']],
      ['Id or tag', 'Order: 65', ['order:65'], ['order 65']],
      ['Id or tag', 'remind', ['Payments.remind'], ['order 650']],
      ['Method', 'Payments', ['Payments.remind', 'Payments.charge'], ['order 650', 'order 65']],
      ['Method', 'remind', ['Payments.remind'], ['order 650']],
      ['Error', 'declined', ['CardDeclined'], ['order 65']],
    ] as const) {
      await search(label, text);
      await page.getByText('these jobs come close').waitFor();
      expect(await page.locator('.suggestions a').allTextContents()).toEqual(suggested);
      expect(await orders()).toEqual(found);
      expect(await page.getByRole('button', { name: 'Delete all' }).count()).toBe(0);
    }
    await page.locator('.suggestions a').click();
    await page.getByRole('button', { name: 'Delete all' }).waitFor();

    await search('Method', 'Invoices');
    await page.getByText(/No job matches.*type its whole id/).waitFor();
  });
});

describe('the list of jobs', () => {
  it('is where it was after a look at a job', async () => {
    const { origin, payments } = await serveShop('postgres');
    for (const order of range(65)) await payments.remind(order);
    const page = await open(`${origin}/tasks#/jobs`);
    for (const number of [2, 3]) {
      await page.getByRole('button', { name: 'Next page', disabled: false }).click();
      await page.getByText(`page ${number}`).waitFor();
    }
    const last = page.getByRole('link', { name: 'Payments.remind' }).last();
    await last.scrollIntoViewIfNeeded();
    const position = await page.evaluate('scrollY');
    expect(position).toBeGreaterThan(0);

    for (const goBack of [() => page.goBack(), () => page.getByText('Back to the list').click()]) {
      await last.click();
      await page.getByText('No attempt was made.').waitFor();
      await goBack();
      await page.getByText('page 3').waitFor();
      await page.waitForFunction(`scrollY === ${position}`);
    }
    await page.getByRole('link', { name: 'Delayed' }).click();
    await page.getByText('65 in all · page 1').waitFor();
  });

  it('loses neither the click nor the text when one follows the other', async () => {
    const { origin, jobs, kill } = await serveShop('postgres');
    await kill(range(3), declined);
    const page = await open(`${origin}/tasks#/jobs?queue=payments`);
    const tag = page.getByLabel('Id or tag');
    await tag.fill('order:2');
    await page.getByRole('button', { name: 'Retry Payments.charge order 1' }).click();
    await page.getByText('Put back in the queue').waitFor();
    expect(await tag.inputValue()).toBe('order:2');

    await page.getByRole('link', { name: 'Dead', exact: true }).click();
    await page.getByText('1 in all').waitFor();
    await tag.fill('order:3');
    await page.getByRole('button', { name: 'Delete all' }).click();
    await page.getByRole('dialog').getByText('order:3').waitFor();
    await page.getByRole('button', { name: 'Delete 1 job' }).click();
    await page.getByText('Deleted: 1 job.').waitFor();
    expect((await jobs.list({ state: 'dead' })).items).toMatchObject([{ tags: ['order:2'] }]);
  });

  it('shows whole filter values on a phone, and controls that a finger can hit', async () => {
    const { origin, kill } = await serveShop('postgres');
    await kill([1], declined);
    const filter = 'queue=payments&name=Payments.charge&error=CardDeclined&since=15m';
    const page = await open(`${origin}/tasks#/jobs?${filter}`, PHONE);
    const tooLow = `[...document.querySelectorAll('button, input, select, nav a')]
      .filter((each) => each.checkVisibility() && each.offsetHeight < 44)
      .map((each) => each.outerHTML)`;
    await page.getByText('1 in all').waitFor();
    const clipped = `[...document.querySelectorAll('.filter [name]')]
      .filter((field) => field.scrollWidth > field.clientWidth || field.offsetWidth < 250)
      .map((field) => field.name)`;
    expect([await page.evaluate(tooLow), await page.evaluate(clipped)]).toEqual([[], []]);

    await page.getByRole('link', { name: 'Overview' }).tap();
    await section(page, 'Dead letters').getByRole('button', { name: 'Delete all' }).tap();
    await page.getByRole('dialog').waitFor();
    expect([await page.evaluate(tooLow), await pageWidth(page)]).toEqual([[], 320]);
  });
});
