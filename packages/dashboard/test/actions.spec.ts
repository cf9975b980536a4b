import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import type { DashboardOptions } from 'nestjs-async/dashboard';
import { Scheduled, Scheduler, SchedulingModule } from 'nestjs-async/scheduling';
import { latch, until } from '@nestjs-async/test-support';
import { PLATFORMS, serve } from './serve.js';

@Injectable()
class Reports {
  readonly release = latch();

  @Scheduled({ fixedRate: '365d', initialDelay: '365d', name: 'report' })
  async send() {
    await this.release.opened;
    throw Object.assign(new Error('no paper'), { password: 'hunter2' });
  }
}

describe.each(PLATFORMS)("the dashboard's actions on %s", (platform) => {
  async function serveJob(dashboard: Partial<DashboardOptions> = {}) {
    const imports = [SchedulingModule.forRoot()];
    const served = await serve({ platform, imports, providers: [Reports], dashboard });
    return { ...served, state: () => served.app.get(Scheduler).get('report').state };
  }
  const PAUSE = 'pause-schedule?name=report';

  it('refuses a request from another site, a form and a link', async () => {
    const { origin, act, state } = await serveJob();
    const crossSite: Record<string, string>[] = [
      { 'sec-fetch-site': 'cross-site' },
      { 'sec-fetch-site': 'same-site' },
      { origin: 'https://other.example' },
      { origin: 'http://127.0.0.1:1' },
      { origin: 'null' },
    ];
    for (const headers of crossSite) expect((await act(PAUSE, headers)).status).toBe(403);
    expect((await fetch(`${origin}/tasks/${PAUSE}`, { method: 'POST' })).status).toBe(403);
    expect((await fetch(`${origin}/tasks/${PAUSE}`)).status).toBe(404);
    expect(state()).toBe('scheduled');

    expect([(await act(PAUSE, { origin })).status, state()]).toEqual([200, 'paused']);
    const proxied = { origin: 'https://ops.example', 'sec-fetch-site': 'same-origin' };
    await act('resume-schedule?name=report', proxied);
    expect(state()).toBe('scheduled');
  });

  it.each<Partial<DashboardOptions>>([
    { authorize: async ({ method }) => method === 'GET' },
    { readOnly: 'true' },
  ])('refuses an action under %p', async (dashboard) => {
    const { act, state } = await serveJob(dashboard);
    expect([(await act(PAUSE)).status, state()]).toEqual([403, 'scheduled']);
  });

  it('answers "run now" at once, and lists its failure once', async () => {
    const { app, act, read, uncaught } = await serveJob();
    expect((await act('run-schedule?name=report')).status).toBe(200);
    app.get(Reports).release.open();
    await until(() => uncaught.length > 0);

    expect((await read('failures')).items).toMatchObject([
      { name: 'report', counts: { failed: 1 } },
    ]);
    const schedules = await read('schedules');
    expect(schedules.items[0].last).toMatchObject({
      outcome: 'failed',
      error: { summary: 'no paper' },
    });
    expect(JSON.stringify(schedules)).not.toContain('hunter2');
  });

  it('says what is wrong with a request', async () => {
    const { act } = await serveJob();
    expect(await (await act('run-schedule')).json()).toEqual({ message: "'name' is missing." });
    const unknown = await act('run-schedule?name=nope');
    expect([unknown.status, await unknown.text()]).toEqual([409, expect.stringContaining('nope')]);
  });
});
