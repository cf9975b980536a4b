import { expect, it, jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { loadExample } from '@nestjs-async/test-support/load-example';
import type { Suite } from '../engines.js';
import { Approved, fail } from '../support.js';

export const mistakesSuite: Suite = (open) => {
  it('logs why an error that no decorator names has undone nothing', async () => {
    class NotApproved extends Error {}
    const { finish, steps } = await open();
    const warn = jest.spyOn(Logger.prototype, 'warn').mockImplementation(() => {});
    try {
      await finish(() => steps.echo('a').then(() => fail(new TypeError('Nothing to undo.'))));
      const job = await finish(() => steps.reserve('a').then(() => fail(new NotApproved('No.'))));
      expect(job.error).toMatchObject({ name: 'NotApproved', message: 'No.' });
      expect(warn.mock.calls).toEqual([
        [expect.stringMatching(/Flows.run has thrown NotApproved.*no undo.*noRetryFor.*cancel/)],
      ]);
    } finally {
      warn.mockRestore();
    }
  });

  it('repeats a step whose result could not be stored, once that is mended', async () => {
    class UpdateResult {}
    const { finish, steps, jobs, run } = await open();
    steps.effect = () => new UpdateResult();
    const { id, state } = await finish(() => steps.echo('a'));
    steps.effect = () => 1;
    await jobs.retry(id);
    await run();
    expect([state, (await jobs.get(id)).result]).toEqual(['dead', 1]);
    expect(steps.log).toEqual(['echo a', 'echo a']);
  });

  it("tells the manual's endpoint whether its signal came in time", async () => {
    const { finish, jobs, run } = await open();
    const { approve } = await loadExample(
      'docs/workflows/workflows.md',
      'The outcome of a signal',
      {
        jobs,
        Approved,
      },
    );
    const body = async (flow) => {
      if (await flow.waitFor(Approved, { timeout: '1d' })) return 'approved';
      await flow.sleep('1d');
      return 'expired';
    };
    const signal = jest.spyOn(jobs, 'signal');
    const outcomeAfter = async (time) => {
      const outcome = approve((await finish(body, time)).id);
      expect(await signal.mock.results.at(-1).value).toBe(1);
      await run('2d');
      return outcome;
    };
    expect([await outcomeAfter('1h'), await outcomeAfter('25h')]).toEqual([true, false]);
  });
};
