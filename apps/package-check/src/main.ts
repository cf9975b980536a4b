// Usage: npm run test:package -- [--list] [--keep] [part of a scenario's name ...]
import { rm } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { parseArgs } from 'node:util';
import { scenarios, type Scenario } from './scenarios.js';
import { SCRATCH } from './setups.js';

const { values: flags, positionals: filters } = parseArgs({
  allowPositionals: true,
  options: { list: { type: 'boolean' }, keep: { type: 'boolean' } },
});

const matches = (name: string, filter: string): boolean =>
  name.toLowerCase().includes(filter.trim().toLowerCase());

/** One more than there are cores, since a group often waits for the network or for a timer. */
const GROUPS_AT_ONCE = availableParallelism() + 1;

const indented = (text: string): string => text.replace(/^/gm, '      ');

async function passes(scenario: Scenario): Promise<boolean> {
  const start = performance.now();
  const title = (): string =>
    `${scenario.name} (${Math.round((performance.now() - start) / 1_000)} s)`;
  try {
    const details = await scenario.run();
    console.log(`pass  ${title()}${details ? `\n${indented(details)}` : ''}`);
    return true;
  } catch (error) {
    console.log(`FAIL  ${title()}\n${indented((error as Error).message)}`);
    return false;
  }
}

async function runScenarios(): Promise<boolean> {
  const names = scenarios.map(({ name }) => name);
  const stray = filters.find((filter) => !names.some((name) => matches(name, filter)));
  if (stray !== undefined) console.error(`No scenario has '${stray}' in its name. There are:`);
  if (stray !== undefined || flags.list) {
    console.log(names.join('\n'));
    return stray === undefined;
  }

  const chosen = scenarios.filter(
    ({ name }) => filters.length === 0 || filters.some((filter) => matches(name, filter)),
  );
  const groups = new Set(chosen.map(({ group }) => group)).values();
  let failed = 0;
  const work = async (): Promise<void> => {
    for (const group of groups) {
      for (const scenario of chosen.filter((it) => it.group === group)) {
        if (!(await passes(scenario))) failed++;
      }
    }
  };
  await Promise.all(Array.from({ length: GROUPS_AT_ONCE }, work));
  if (flags.keep) console.log(`The projects are in ${SCRATCH}`);
  console.log(`${chosen.length - failed} passed, ${failed} failed`);
  return failed === 0;
}

const succeeded = await runScenarios();
if (!flags.keep) await rm(SCRATCH, { recursive: true, force: true });
process.exitCode = succeeded ? 0 : 1;
