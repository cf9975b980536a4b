// Usage: npm run test:package -- [--list] [--keep] [part of a scenario's name ...]
import { rm } from 'node:fs/promises';
import { parseArgs } from 'node:util';
import { scenarios } from './scenarios.js';
import { SCRATCH } from './setups.js';

const { values: flags, positionals: filters } = parseArgs({
  allowPositionals: true,
  options: { list: { type: 'boolean' }, keep: { type: 'boolean' } },
});

const matches = (name: string, filter: string): boolean =>
  name.toLowerCase().includes(filter.trim().toLowerCase());

async function runScenarios(): Promise<boolean> {
  const names = [...scenarios.keys()];
  const stray = filters.find((filter) => !names.some((name) => matches(name, filter)));
  if (stray !== undefined) console.error(`No scenario has '${stray}' in its name. There are:`);
  if (stray !== undefined || flags.list) {
    console.log(names.join('\n'));
    return stray === undefined;
  }

  let passed = 0;
  let failed = 0;
  for (const [name, scenario] of scenarios) {
    if (filters.length > 0 && !filters.some((filter) => matches(name, filter))) continue;
    try {
      await scenario();
      passed++;
      console.log(`pass  ${name}`);
    } catch (error) {
      failed++;
      console.log(`FAIL  ${name}\n${(error as Error).message.replace(/^/gm, '      ')}`);
    }
  }
  if (flags.keep) console.log(`The projects are in ${SCRATCH}`);
  console.log(`${passed} passed, ${failed} failed`);
  return failed === 0;
}

const succeeded = await runScenarios();
if (!flags.keep) await rm(SCRATCH, { recursive: true, force: true });
process.exitCode = succeeded ? 0 : 1;
