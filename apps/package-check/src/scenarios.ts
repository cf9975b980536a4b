import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import path from 'node:path';
import { pathToFileURL } from 'node:url';
import { CHECKOUT, run } from './command.js';
import { ENTRY_POINTS, OLDEST_NODE } from './manifest.js';
import { COMPANIONS_WITH_PEERS, followInstallCommands } from './missing-peers.js';
import { COMPILER_OPTIONS, FORMATS, type Project } from './project.js';
import { BARE_NEST_11, BARE_NEST_12, bareNest11, bareNest12, installed } from './setups.js';
import { installedByPnpm, nest11, nest12, newProject, oldestPeers } from './setups.js';
import { SCRATCH, tarball, tool } from './setups.js';

type Setup = () => Promise<Project>;

export const scenarios = new Map<string, () => Promise<unknown>>();

function add(name: string, setup: Setup, check: (project: Project) => Promise<unknown>): void {
  scenarios.set(name, async () => check(await setup()));
}

const checkoutBin = (name: string): string => path.join(CHECKOUT, 'node_modules/.bin', name);

scenarios.set('tarball: publint', async () =>
  run(SCRATCH, [checkoutBin('publint'), 'run', await tarball(), '--strict']),
);
scenarios.set('tarball: are the types wrong', async () =>
  run(SCRATCH, [checkoutBin('attw'), await tarball(), '--no-definitely-typed']),
);

// Each of these runs as ESM and as CommonJS.
const EVERYWHERE = ['container', 'both-builds', 'express', 'companions'];

for (const [label, setup, fixtures] of [
  ['oldest peers', oldestPeers, EVERYWHERE],
  ['nest 11', nest11, [...EVERYWHERE, 'fastify', 'microservice']],
  ['nest 12', nest12, [...EVERYWHERE, 'fastify', 'microservice', 'node-test']],
] as const) {
  for (const fixture of fixtures) {
    add(`${label}: ${fixture}`, setup, (project) => project.check(fixture));
  }
  add(`${label}: companions on PGlite`, setup, (project) =>
    project.check('companions', { args: ['pglite'] }),
  );
}

/** As `nest new` sets it up for Nest 11: CommonJS through ts-jest, with no flag for ESM. */
async function runJest(project: Project, fixture: string, changes: object = {}): Promise<void> {
  const compilerOptions = { ...COMPILER_OPTIONS, isolatedModules: true, types: ['node', 'jest'] };
  await project.write('cjs/tsconfig.json', { compilerOptions });
  await project.write('cjs/jest.config.json', {
    moduleFileExtensions: ['js', 'json', 'ts'],
    testRegex: `${fixture}\\.jest\\.ts$`,
    transform: { '^.+\\.(t|j)s$': 'ts-jest' },
    testEnvironment: 'node',
    ...changes,
  });
  await run(path.join(project.folder, 'cjs'), [project.bin('jest'), '--runInBand']);
}

add('nest 11: default Jest', nest11, (project) => runJest(project, 'core'));
add("nest 11: companions under Jest, with the manual's setting", nest11, async (project) => {
  const manual = await readFile(path.join(CHECKOUT, 'docs/testing.md'), 'utf8');
  const [, setting] = /^```json\n(.*?)^```/ms.exec(manual)!;
  await runJest(project, 'companions', JSON.parse(setting!) as object);
});

add('nest 12: SWC build', nest12, async (project) => {
  for (const format of FORMATS) {
    // The settings of the Nest CLI's SWC builder.
    await project.write('.swcrc', {
      module: { type: format === 'esm' ? 'es6' : 'commonjs' },
      jsc: {
        target: 'es2021',
        parser: { syntax: 'typescript', decorators: true, dynamicImport: true },
        transform: {
          legacyDecorator: true,
          decoratorMetadata: true,
          useDefineForClassFields: false,
        },
        keepClassNames: true,
      },
    });
    await project.write(`swc/${format}/package.json`, {
      type: format === 'esm' ? 'module' : 'commonjs',
    });
    await run(project.folder, [project.bin('swc'), format, '-d', 'swc', '--extensions', '.ts']);
    for (const fixture of ['container', 'companions']) {
      await project.execute(`swc/${format}/${fixture}.js`);
    }
  }
});

for (const version of [`~${OLDEST_NODE}.0`, '24']) {
  add(`node ${version.replace('~', '')}`, nest12, async (project) => {
    const node = await tool('node', version);
    const [major] = /\d+/.exec(version)!;
    assert.match(await run(SCRATCH, [node, '--version']), new RegExp(`^v${major}\\.`));
    for (const fixture of EVERYWHERE) await project.check(fixture, { node });
  });
}

add('pnpm', installedByPnpm, async (project) => {
  for (const fixture of ['container', 'companions']) await project.check(fixture);
});

for (const [nest, setup, packages] of [
  [11, bareNest11, BARE_NEST_11],
  [12, bareNest12, BARE_NEST_12],
] as const) {
  add(`no optional peers, nest ${nest}: every entry point loads`, setup, (project) =>
    project.check('entry-points', { args: ENTRY_POINTS }),
  );
  // Each has a project of its own, so the companion is seen to need no other's peer.
  for (const companion of COMPANIONS_WITH_PEERS) {
    add(
      `missing peer, nest ${nest}: ${companion}`,
      () => installed(`${companion}-on-${nest}`, packages),
      (project) => followInstallCommands(project, companion, nest),
    );
  }
}

for (const [moduleResolution, module] of [
  ['node10', 'commonjs'],
  ['node16', 'node16'],
  ['bundler', 'esnext'],
]) {
  add(`types: ${moduleResolution} resolution`, bareNest11, async (project) => {
    // Only its options show a peer's types. The others must compile with no peer installed.
    const entries = ENTRY_POINTS.filter((entry) => !entry.endsWith('/telemetry'));
    const imports = entries.map((entry, index) => `export * as entry${index} from '${entry}';`);
    for (const format of FORMATS) await project.write(`${format}/all.ts`, imports.join('\n'));
    const files = FORMATS.flatMap((format) => [`${format}/all.ts`, `${format}/types.ts`]);
    await project.tsc(files, { module, moduleResolution, noEmit: true, skipLibCheck: false });
  });
}

scenarios.set('git URL', async () => {
  const clone = path.join(SCRATCH, 'clone');
  await run(SCRATCH, ['git', 'clone', '--quiet', CHECKOUT, clone]);
  const project = await newProject('git');
  await project.install(`git+${pathToFileURL(clone).href}`, ...BARE_NEST_12);
  await project.check('entry-points', { args: ENTRY_POINTS });
  await project.check('container');
});
