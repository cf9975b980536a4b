import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { enqueued } from 'nestjs-async/durable';
import { launch, type Browser } from 'puppeteer-core';
import { until } from '@nestjs-async/test-support';
import { Checkout, WITH_CHECKOUT } from './checkout.js';
import { findBrowser } from './find-browser.js';
import { CardDeclined, useShop } from './shop.js';

const { serveShop } = useShop();

// Playwright needs a Firefox of its own making. Puppeteer drives the one that people have.
let browser: Browser;
beforeAll(async () => {
  const executablePath = findBrowser('FIREFOX_PATH', ['firefox-esr', 'firefox']);
  browser = await launch({ browser: 'firefox', executablePath, timeout: 100_000 });
}, 120_000);
afterAll(() => browser?.close());

/** Opens a page on a screen as narrow as a phone's. */
async function open(url: string) {
  const page = await browser.newPage();
  const errors: unknown[] = [];
  page.on('pageerror', (error) => errors.push(error));
  await page.setViewport({ width: 320, height: 640 });
  await page.goto(url);
  const shows = (text: string) =>
    page.waitForFunction(`document.body.textContent.includes(${JSON.stringify(text)})`);
  const width = () => page.evaluate('document.documentElement.scrollWidth');
  return { page, errors, shows, width };
}

it('takes an operator from the overview to a retried job, in Firefox', async () => {
  const { origin, payments, kill } = await serveShop('postgres');
  await kill([1, 2], () => new CardDeclined('402'));
  const { page, errors, shows, width } = await open(`${origin}/tasks`);
  await page.waitForSelector('.executor canvas');
  expect(await width()).toBeLessThanOrEqual(320);
  await page.locator('#dead-letter-groups a').click();
  await shows('2 in all');
  await page.type('[name=tag]', 'order:2');
  await page.keyboard.press('Enter');
  await shows('1 in all');
  await page.locator('[aria-label^="Retry all"]').click();
  await shows('Retry 1 job?');
  await page.locator('#proceed').click();
  await until(() => payments.charged.length > 0);

  expect([payments.charged, errors]).toEqual([[2], []]);
  expect(await width()).toBeLessThanOrEqual(320);
}, 120_000);

it("leads from a worker to its job, and from a workflow to a join's children, in Firefox", async () => {
  const { app, origin, payments } = await serveShop('postgres', WITH_CHECKOUT);
  await payments.export(7);
  const { id } = await enqueued(app.get(Checkout).bill(2));
  const { page, errors, shows, width } = await open(`${origin}/tasks#/workers`);
  await shows(`pid ${process.pid}`);
  await shows('order:7');
  expect(await width()).toBeLessThanOrEqual(320);
  await page.locator('.running-job a::-p-text(Payments.export)').click();
  await shows('Attempt 1');
  payments.release.open();

  await page.evaluate(`location.hash = '#/job?id=${id}'`);
  await shows('join#2 waits for its children');
  await page.waitForSelector('.shares[aria-label="2 completed, 1 unfinished"]');
  expect(await width()).toBeLessThanOrEqual(320);
  await page.locator('.timeline a::-p-text(3 children)').click();
  await shows('3 in all');
  expect(errors).toEqual([]);
}, 120_000);
