import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { expect, it } from '@jest/globals';

const APP = fileURLToPath(new URL('failing-app.js', import.meta.url));

function run(scenario: string) {
  const args = ['--max-old-space-size=160', APP, scenario];
  return spawnSync(process.execPath, args, { encoding: 'utf8', timeout: 50_000 });
}

it.each(['late failure', 'early failure'])(
  'leaves a %s to Node when the call was only passed to Promise.resolve',
  (scenario) => {
    expect(run(scenario)).toMatchObject({ status: 1, stderr: expect.stringContaining('not lost') });
  },
  60_000,
);

it.each([
  ['backlog with a handler', /^100000 reported/m, 'SIGTERM'],
  ['backlog', /9999\d more like this: send failed/, 'SIGTERM'],
  ['backlog at exit', /99997 more like this: send failed/, 0],
])(
  'accounts for 100,000 tasks in a small heap and a short log: %s',
  (scenario, account, end) => {
    const { status, signal, error, stderr } = run(scenario);

    expect([error, signal ?? status, stderr]).toEqual([
      undefined,
      end,
      expect.stringMatching(account),
    ]);
    expect(stderr.length).toBeLessThan(5_000);
  },
  60_000,
);
