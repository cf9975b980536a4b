// Random workflows, each run with no crash and then with crashes at random writes.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { resultOf } from 'nestjs-async/durable';
import { onBothEngines } from './engines.js';
import { Approved, Refused, Rejected } from './support.js';

const LEAVES = [
  'step',
  'undoable',
  'flaky',
  'caught',
  'sleep',
  'signal',
  'timeout',
  'job',
  'child',
  'join',
];

const { tree } = fc.letrec((tie) => ({
  tree: fc.oneof(
    { maxDepth: 3, depthSize: 'large' },
    fc.record({ kind: fc.constantFrom(...LEAVES) }),
    {
      weight: 3,
      arbitrary: fc.record({
        kind: fc.constantFrom('sequence', 'all', 'race'),
        parts: fc.array(tie('tree'), { minLength: 2, maxLength: 3 }),
      }),
    },
  ),
}));

const programs = fc.record({
  tree,
  isRefused: fc.boolean(),
  crashes: fc.array(fc.constantFrom(undefined, undefined, 'before', 'after'), {
    minLength: 12,
    maxLength: 30,
  }),
  jitter: fc.array(fc.nat(4), { minLength: 7, maxLength: 7 }),
});

onBothEngines((open) =>
  it('gives a workflow the same result and the same undos, wherever it crashes', async () => {
    const { start, run, jobs, steps, children, crashAt } = await open();

    async function evaluate(flow, node, path: string, input: string): Promise<string> {
      const value = `${path}(${input.length})`;
      const part = (each, index) => evaluate(flow, each, `${path}.${index}`, input);
      switch (node.kind) {
        case 'sequence':
          for (const [index, each] of node.parts.entries())
            input = await evaluate(flow, each, `${path}.${index}`, input);
          return input;
        case 'all':
          return `[${(await Promise.all(node.parts.map(part))).join()}]`;
        case 'race': {
          // Either may win. The step that follows must always be told the same winner.
          const racers = node.parts.map((_, index) => steps.other(`${value} racer ${index}`));
          const winner = await Promise.race([...racers, flow.sleep('30d')]);
          await steps.other(`winner ${winner}`);
          return `${input} ${await part(node.parts[0], 0)}`;
        }
        case 'undoable':
          return input + (await steps.reserve(value));
        case 'flaky':
          return input + (await steps.echo(`flaky ${value}`));
        case 'caught':
          return input + (await steps.reserve(`refused ${value}`).catch((error) => error.code));
        case 'sleep':
          return flow.sleep('1h').then(() => `${input} slept`);
        case 'signal':
          // Which branch gets which is open, so they are alike, and only counted.
          return input + (await flow.waitFor(Approved, { timeout: '20d' }))?.by;
        case 'timeout':
          return flow.waitFor(Rejected, { timeout: '2h' }).then((signal) => input + signal);
        case 'job':
          return children.work(value).then(() => input);
        case 'child':
          return input + (await resultOf(children.work(value)));
        case 'join':
          return (
            input +
            (
              await flow.join(() =>
                Promise.all([1, 1, 2].map((each) => children.work(value + each))),
              )
            ).completed
          );
        default:
          return input + (await steps.echo(value));
      }
    }

    const signalsOf = ({ kind, parts = [] }) =>
      (kind === 'race' ? parts.slice(0, 1) : parts).reduce(
        (sum, each) => sum + signalsOf(each),
        kind === 'signal' ? 1 : 0,
      );

    async function outcomeOf({ tree, isRefused, jitter }, crashes) {
      steps.log.length = steps.keys.length = children.log.length = 0;
      const hasFailed = new Set();
      steps.effect = async (value) => {
        for (let turns = jitter[steps.log.length % 7]; turns > 0; turns--) await nextTurn();
        if (value.startsWith('refused')) throw new Refused(value);
        if (value.startsWith('flaky') && !hasFailed.has(value) && hasFailed.add(value))
          throw new Error('Down.');
        return value;
      };
      const spy = crashAt((write) => crashes[write - 1]);
      const id = await start(async (flow) => {
        const result = await evaluate(flow, tree, 'r', '');
        return isRefused ? steps.echo(`refused ${result}`) : result;
      });
      for (let count = signalsOf(tree); count > 0; count--) await jobs.signal(id, new Approved());
      await run('10d');
      spy.mockRestore();

      const { state, result, error } = await jobs.get(id);
      const calls = steps.log.filter((line) => !line.startsWith('release'));
      const winners = new Set(calls.filter((line) => line.startsWith('other winner')));
      const races = new Set([...winners].map((line) => line.replace(/ racer \d$/, '')));
      expect(winners.size).toBe(races.size);
      // A step that runs again has the same key, and no two calls share one.
      expect(new Set(calls.map((line, index) => `${line} ${steps.keys[index]}`)).size).toBe(
        new Set(calls).size,
      );
      expect(new Set(steps.keys).size).toBe(new Set(calls).size);

      const undos = [...new Set(steps.log.filter((line) => line.startsWith('release')))];
      const reserved = [...new Set(calls.filter((line) => /^reserve r[.(]/.test(line)))].map(
        (line) => line.slice(8),
      );
      expect(undos).toEqual(
        isRefused ? reserved.toReversed().map((value) => `release ${value} ${value}`) : [],
      );
      const done = [...new Set(calls.filter((line) => !line.startsWith('other')))].sort();
      return { state, result, error: error?.name, done, jobs: children.log.toSorted() };
    }

    await fc.assert(
      fc.asyncProperty(programs, async (program) => {
        const calm = await outcomeOf(program, []);
        expect(calm).toMatchObject(
          program.isRefused ? { error: 'Refused' } : { state: 'completed' },
        );
        expect(await outcomeOf(program, program.crashes)).toEqual(calm);
      }),
      {
        seed: Number(process.env.SEED ?? 1),
        numRuns: Number(process.env.RUNS ?? 20),
        endOnFailure: true,
      },
    );
  }, 600_000),
);
