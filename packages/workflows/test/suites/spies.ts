import { describe, expect, it, jest } from '@jest/globals';
import { loadExample } from '@nestjs-async/test-support/load-example';
import type { Suite } from '../engines.js';
import { fail, Refused, Steps } from '../support.js';

export const spiesSuite: Suite = (open) =>
  describe('a spy on a step', () => {
    const bodyOf = (steps) => async (flow) => {
      await steps.reserve('a');
      await flow.sleep('1d');
      await steps.other('b');
    };

    it.each(['instance', 'prototype'])('fakes it once on the %s, and it is undone', async (on) => {
      const { steps, finish, jobs, run, statesOf } = await open();
      const spy = jest.spyOn(on === 'instance' ? steps : Steps.prototype, 'reserve');
      try {
        spy.mockResolvedValue('fake');
        const { id } = await finish(bodyOf(steps));
        await jobs.cancel(id);
        await run();
        expect([spy.mock.calls, steps.log]).toEqual([[['a']], ['release fake a']]);
        expect(await statesOf(id)).toContain('Steps.reserve#1 undone');
      } finally {
        spy.mockRestore();
      }
    });

    it('counts each run once, and can be restored', async () => {
      const { steps, finish } = await open();
      const spy = jest.spyOn(steps, 'reserve');
      await finish(bodyOf(steps), '2d');
      expect(spy).toHaveBeenCalledTimes(1);
      spy.mockRestore();
      await finish(bodyOf(steps), '2d');
      expect(steps.log).toEqual(['reserve a', 'other b', 'reserve a', 'other b']);
    });

    it('is retried, and can refuse', async () => {
      const { steps, finish } = await open();
      const spy = jest.spyOn(steps, 'echo');
      spy.mockRejectedValueOnce(new Error('Down.')).mockRejectedValueOnce(new Refused('full'));
      const job = await finish(() => steps.echo().catch(({ code }) => code), '1h');
      expect([job.result, spy.mock.calls.length]).toEqual(['full', 2]);
    });

    it("is a plain spy in a join's callback", async () => {
      const { steps, finish } = await open();
      const spy = jest.spyOn(steps, 'echo').mockResolvedValue('fake');
      const addJobs = async () => (await steps.echo()) === 'fake' || fail(new Refused());
      expect((await finish((flow) => flow.join(addJobs))).state).toBe('completed');
      expect(spy).toHaveBeenCalledTimes(1);
    });

    it('works as the manual shows', async () => {
      const page = 'docs/workflows/workflows.md';
      const { Mail, Onboarding, Verified } = await loadExample(page, 'Workflows');
      const { app } = await open({ classes: [Verified] }, { providers: [Mail, Onboarding] });
      let test;
      const declared = { app, Mail, Onboarding, jest, expect, it: (_, body) => (test = body) };
      await loadExample(page, 'Faking a step', declared);
      await test();
    });
  });
