import { DBOS } from '@dbos-inc/dbos-sdk';
import { withScratchDatabase } from '../harness.js';

type RunSteps = (count: number) => Promise<void>;

const steps: RunSteps = DBOS.registerWorkflow(
  async (count: number): Promise<void> => {
    for (let done = 0; done < count;) {
      done = await DBOS.runStep(() => Promise.resolve(done + 1), { name: 'step' });
    }
  },
  { name: 'steps' },
);

/** Its workflows are started directly, which is quicker than through one of its queues. */
export function withDbos<Result>(measure: (steps: RunSteps) => Promise<Result>): Promise<Result> {
  return withScratchDatabase(async (systemDatabaseUrl) => {
    DBOS.setConfig({ name: 'bench', systemDatabaseUrl, logLevel: 'error' });
    await DBOS.launch();
    return measure(steps).finally(() => DBOS.shutdown());
  });
}
