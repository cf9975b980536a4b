import { expect, it } from '@jest/globals';
import { currentTask } from 'nestjs-async';
import { currentJob, Durable } from 'nestjs-async/durable';
import { runAsJob } from 'nestjs-async/testing';

class Exports {
  @Durable()
  async run(tenant: string): Promise<string | void> {
    currentJob().setProgress(1);
    await Promise.resolve();
    currentTask().signal.throwIfAborted();
    currentJob().setProgress({ id: currentJob().id, attempt: currentTask().attempt });
    currentJob().setResult('set');
    return tenant === 'silent' ? undefined : `/${tenant}.csv`;
  }
}

it('gives the result and the last progress of each of two runs', async () => {
  const runs = await Promise.all([
    runAsJob(() => new Exports().run('acme'), { id: 'one', attempt: 3 }),
    runAsJob(() => new Exports().run('silent')),
  ]);
  expect(runs).toEqual([
    { result: '/acme.csv', progress: { id: 'one', attempt: 3 } },
    { result: 'set', progress: { id: expect.any(String), attempt: 1 } },
  ]);
  expect(currentJob).toThrow('runAsJob');
});

it('rejects with what the method throws', async () => {
  const signal = AbortSignal.abort(new Error('cancelled'));
  await expect(runAsJob(() => new Exports().run('acme'), { signal })).rejects.toThrow('cancelled');
});
