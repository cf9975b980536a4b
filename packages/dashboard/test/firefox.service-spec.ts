import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { launch, type Browser } from 'puppeteer-core';
import { until } from '@nestjs-async/test-support';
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

it('takes an operator from the overview to a retried job, in Firefox', async () => {
  const { origin, payments, kill } = await serveShop('postgres');
  await kill([1, 2], () => new CardDeclined('402'));
  const page = await browser.newPage();
  const errors: unknown[] = [];
  page.on('pageerror', (error) => errors.push(error));
  await page.setViewport({ width: 320, height: 640 });
  const shows = (text: string) =>
    page.waitForFunction(`document.body.textContent.includes(${JSON.stringify(text)})`);
  const width = () => page.evaluate('document.documentElement.scrollWidth');

  await page.goto(`${origin}/tasks`);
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
