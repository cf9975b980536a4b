import { afterAll, afterEach, beforeAll, expect } from '@jest/globals';
import { chromium, type Browser, type BrowserContextOptions, type Page } from 'playwright-core';
import type { Locator } from 'playwright-core';
import { findBrowser } from './find-browser.js';

let browser: Browser;
const problems: string[] = [];

beforeAll(async () => {
  browser = await chromium.launch({
    executablePath: findBrowser('CHROMIUM_PATH', ['chromium', 'chromium-browser']),
    args: [
      '--disable-background-networking',
      '--disable-component-update',
      '--disable-sync',
      '--disable-quic',
      '--no-first-run',
    ],
  });
});

afterEach(async () => {
  for (const context of browser.contexts()) await context.close();
  expect(problems.splice(0)).toEqual([]);
});

afterAll(() => browser?.close());

/** Opens a page. A script error, a CSP violation or a request to another host fails the test. */
export async function open(url: string, options: BrowserContextOptions = {}) {
  const page = await (await browser.newContext(options)).newPage();
  page.setDefaultTimeout(40_000);
  page.on('pageerror', (error) => problems.push(error.message));
  page.on('console', (message) => {
    const isProblem = message.type() === 'error' && !/^Failed to load res/.test(message.text());
    if (isProblem) problems.push(message.text());
  });
  page.on('request', (request) => {
    if (new URL(request.url()).hostname !== '127.0.0.1') problems.push(request.url());
  });
  await page.goto(url);
  return page;
}

export const section = (page: Page, name: string) =>
  page.getByRole('region', { name, exact: true });

export const alerts = (page: Page) => page.locator('#alerts li');

export const PHONE = { viewport: { width: 320, height: 640 }, hasTouch: true, isMobile: true };

/** The middle of an element, on the screen. */
export async function spotOf(element: Locator) {
  await element.scrollIntoViewIfNeeded();
  const { x, y, width, height } = (await element.boundingBox())!;
  return [x + width / 2, y + height / 2] as const;
}

export const pageWidth = (page: Page) => page.evaluate('document.documentElement.scrollWidth');

/** Resolves once the page has read a view and then asked for it again, so it has drawn the first. */
export async function polled(page: Page, view: string) {
  const isView = (request: { url(): string }) => request.url().includes(`/${view}?`);
  await page.waitForRequest(isView);
  await page.waitForRequest(isView);
}
