import { readFileSync } from 'node:fs';
import { describe, expect, it } from '@jest/globals';
import { resultOf } from 'nestjs-async/durable';
import type { Suite } from '../engines.js';
import { Approved, Expired, fail, Rejected } from '../support.js';

// The entries that a release has stored for the bodies below. Never edit either: add new ones.
const stored = JSON.parse(
  readFileSync(new URL('../fixtures/histories-0.3.0.json', import.meta.url), 'utf8'),
);

/** It was stored in the backoff of its last step. */
const everyKind =
  ({ steps, children }) =>
  async (flow) => {
    const date = await steps.reserve(new Date(5));
    const refusal = await steps.echo('refuse').catch((error) => error);
    const isChanged = flow.changed('add-mail');
    await children.work('detached');
    const child = await resultOf(children.work('child'));
    const { completed } = await flow.join(() => children.work('joined'));
    await Promise.race([flow.waitFor(Rejected, { timeout: 'never' }), flow.sleep('1h')]);
    const signal = await flow.waitFor(Approved, { timeout: '1d' });
    const last = await steps.echo('flaky');
    return [
      date,
      refusal instanceof Expired && refusal.code,
      isChanged,
      child,
      completed,
      signal,
      last,
    ];
  };

/** It was stored when the first of its two undos had completed, and the second was given up. */
const unwinding =
  ({ steps }) =>
  async () => {
    await steps.reserve('a');
    await steps.reserve('b');
    await steps.echo('refuse');
  };

export const storedSuite: Suite = (open) =>
  describe('a history of 0.3.0', () => {
    async function finishStored(entries, bodyFor) {
      const opened = await open();
      const { finish, engine, flows, jobs, run } = opened;
      // Only a dead letter's entries can be replaced.
      const { id } = await finish(async () => fail(new Error('Not yet.')));
      flows.body = bodyFor(opened);
      await engine.controls.retry([id], { entries });
      await run('2h');
      return { ...opened, job: await jobs.get(id) };
    }

    it('goes on with every kind of outcome, and repeats nothing', async () => {
      const { job, steps, children } = await finishStored(stored.everyKind, everyKind);
      expect(job.result).toEqual([new Date(5), 'card', true, 'child', 1, new Approved(), 'flaky']);
      expect([steps.log, children.log]).toEqual([['echo flaky'], []]);
    });

    it('goes on with its undos', async () => {
      const { job, steps } = await finishStored(stored.unwinding, unwinding);
      expect(job).toMatchObject({ state: 'dead', error: { name: 'Expired' } });
      expect(steps.log).toEqual(['release a a']);
    });
  });
