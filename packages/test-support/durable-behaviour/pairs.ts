import { expect } from '@jest/globals';

type Act = (id: string) => Promise<unknown>;

/**
 * Each pair of acts, on a job in each state: once outside a transaction, and once in one on a twin.
 * A job's id starts with its state.
 */
export function pairsOf(states: readonly string[], acts: Record<string, Act>) {
  const names = Object.keys(acts);
  const cases = states.flatMap((state) =>
    names.flatMap((first) => names.map((second) => [state, first, second])),
  );
  const idOf = (each: string[], where: string) => `${each.join(' ')} ${where}`;

  return {
    idsIn: (state: string) =>
      cases
        .filter((each) => each[0] === state)
        .flatMap((each) => [idOf(each, 'outside'), idOf(each, 'inside')]),

    /** The answers must agree, and so must what `look` then finds. */
    async compare(commit: (work) => Promise<unknown>, look: Act) {
      const take = async (where: string, around) => {
        const taken = cases.map(async (each) => {
          const [id, answers] = [idOf(each, where), []];
          await around(async () => {
            for (const name of each.slice(1)) answers.push(await acts[name](id));
          });
          return `${each.join(' ')}: ${JSON.stringify([answers, await look(id)])}`;
        });
        return Promise.all(taken);
      };
      const outside = await take('outside', (work) => work());
      // One at a time, since on PGlite a read outside of a transaction waits for all that are open.
      let last: Promise<unknown> = Promise.resolve();
      expect(await take('inside', (work) => (last = last.then(() => commit(work))))).toEqual(
        outside,
      );
    },
  };
}
