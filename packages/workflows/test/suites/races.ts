import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import type { Suite } from '../engines.js';
import { Approved } from '../support.js';

const NEVER = { timeout: 'never' };
const own = async (promise) => await promise;

/** Races that a wait loses, in ways that its promise cannot see. */
const LOSSES = {
  'a settled promise': (wait) => Promise.race([wait, Promise.resolve()]),
  'a value, in an async function': (wait) => Promise.race([own(wait), 'value']),
  'a settled promise, in Promise.all': (wait) => Promise.race([Promise.all([wait]), own(1)]),
  'a settled promise, in Promise.any': (wait) => Promise.any([wait.then((got) => got), own(1)]),
};

/** Bodies that give `[signal]`. `lose` makes a wait that loses, and `wait` the one that counts. */
const PLACES = {
  'right before': async (_flow, lose, wait) => (await lose(), [await wait()]),
  'a sleep before': async (flow, lose, wait) => {
    await lose();
    await flow.sleep('2h');
    return [await wait()];
  },
  'a flag before': async (flow, lose, wait) => {
    await lose();
    let got;
    void wait().then((signal) => (got = signal));
    for (let hours = 0; hours < 4 && !got; hours++) await flow.sleep('1h');
    return [got];
  },
  beside: async (_flow, lose, wait) => (await Promise.all([lose(), wait()])).slice(1),
  after: async (flow, lose, wait) => {
    const signal = wait();
    await flow.sleep('1m');
    await lose();
    await flow.sleep('2h');
    return [await signal];
  },
};

export const racesSuite: Suite = (open) =>
  describe('a wait that loses a race unseen', () => {
    const cases = Object.keys(LOSSES).flatMap((loss) =>
      Object.keys(PLACES).map((place) => [loss, place]),
    );

    it.each(Object.keys(PLACES))('leaves the signal to another wait: %s', async (place) => {
      const { start, jobs, run } = await open();
      const body = (flow, loss, timeout) =>
        PLACES[place](
          flow,
          () => LOSSES[loss](flow.waitFor(Approved, NEVER)),
          () => flow.waitFor(Approved, { timeout }),
        );
      const ids = [];
      for (const loss of Object.keys(LOSSES)) {
        ids.push(await start(body, loss, 'never'), await start(body, loss, '1d'));
      }
      await run('1h');
      await jobs.signal({ tag: 'flow' }, new Approved('ann'));
      await run('2d');
      for (const id of ids) expect((await jobs.get(id)).result).toEqual([new Approved('ann')]);
    });

    it('stops loudly if it has kept a signal while a wait that counts timed out', async () => {
      const { start, jobs, run } = await open();
      const id = await start((flow) =>
        PLACES.after(
          flow,
          () => LOSSES['a settled promise'](flow.waitFor(Approved, NEVER)),
          () => flow.waitFor(Approved, { timeout: '90m' }),
        ),
      );
      await run('1h');
      await jobs.signal(id, new Approved());
      await run('2d');
      const { state, error } = await jobs.get(id);
      expect(state).toBe('dead');
      expect(error.message).toContain('never used the signal of waitFor#2, which waitFor#1');
    });

    it('is not suspected in parallel waits, which get signals in their order', async () => {
      const { start, jobs, run } = await open();
      const all = (flow) =>
        Promise.all([1, 2, 3].map(() => own(flow.waitFor(Approved, { timeout: '1d' }))));
      const body = (flow, isRaced) =>
        isRaced ? Promise.race([all(flow), flow.sleep('1h').then(() => 'late')]) : all(flow);
      const ids = [await start(body, false), await start(body, true)];
      for (const by of ['ann', 'bob']) await jobs.signal({ tag: 'flow' }, new Approved(by));
      await run('2d');
      expect(await Promise.all(ids.map(async (id) => (await jobs.get(id)).result))).toEqual([
        [new Approved('ann'), new Approved('bob'), undefined],
        'late',
      ]);
    });

    it('costs the members of one large Promise.all no replay each', async () => {
      const { start, jobs } = await open();
      let runs = 0;
      const id = await start(async (flow) => {
        runs++;
        const wait = () => flow.waitFor(Approved, NEVER);
        const first = await Promise.all(Array.from({ length: 30 }, wait));
        return [...first, ...(await Promise.all(Array.from({ length: 30 }, wait)))];
      });
      const sent = Array.from({ length: 60 }, (_, index) => new Approved(`${index}`));
      for (const signal of sent) await jobs.signal(id, signal);
      await jobs.runDue();
      expect([(await jobs.get(id)).result, runs]).toEqual([sent, 2]);
    });

    it('is not suspected for ever where any two of three waits would do', async () => {
      const { start, jobs, run } = await open();
      const id = await start(async (flow) => {
        const [a, b, c] = [1, 2, 3].map(() => flow.waitFor(Approved, NEVER));
        const pair = await Promise.race(
          [
            [a, b],
            [b, c],
            [a, c],
          ].map((two) => Promise.all(two)),
        );
        return pair.map(({ by }) => by).sort();
      });
      for (const by of ['ann', 'bob']) await jobs.signal(id, new Approved(by)).then(() => run());
      expect((await jobs.get(id)).result).toEqual(['ann', 'bob']);
    });

    it('loses no signal in random bodies, or stops loudly', async () => {
      const { start, jobs, run } = await open();
      const bodies = fc.record({
        // One after another, each a list of branches. A branch with no race is a plain wait.
        stages: fc.array(
          fc.array(fc.option(fc.constantFrom(...cases.filter(([, at]) => !at.includes('flag')))), {
            minLength: 1,
            maxLength: 3,
          }),
          { minLength: 1, maxLength: 2 },
        ),
        pauses: fc.array(fc.constantFrom(0, 0, '30m', '3h'), { minLength: 6, maxLength: 6 }),
        timeout: fc.constantFrom('never', '5d'),
      });
      const isRightOrLoud = async ({ stages, pauses, timeout }) => {
        const id = await start(async (flow) => {
          const wait = () => flow.waitFor(Approved, { timeout });
          const branch = async (race) => {
            if (!race) return [await wait()];
            const lose = () => LOSSES[race[0]](flow.waitFor(Approved, NEVER));
            return PLACES[race[1]](flow, lose, wait);
          };
          const got = [];
          for (const stage of stages) got.push(await Promise.all(stage.map(branch)));
          return got.flat(2).map((signal) => signal?.by);
        });
        const sent = stages.flat().map((_, index) => `by ${index}`);
        for (const [index, by] of sent.entries()) {
          if (pauses[index]) await run(pauses[index]);
          await jobs.signal(id, new Approved(by));
        }
        await run('20d');
        const { result, error, state } = await jobs.get(id);
        if (error?.name === 'WorkflowUsageError') return void loud++;
        expect([state, (result as string[])?.toSorted()]).toEqual(['completed', sent]);
      };
      let loud = 0;
      const numRuns = Number(process.env.RUNS ?? 20);
      const seed = Number(process.env.SEED ?? 1);
      await fc.assert(fc.asyncProperty(bodies, isRightOrLoud), {
        seed,
        numRuns,
        endOnFailure: true,
      });
      expect(loud).toBeLessThanOrEqual(numRuns / 10);
    }, 600_000);
  });
