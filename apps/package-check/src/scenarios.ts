import assert from 'node:assert/strict';
import path from 'node:path';
import { pathToFileURL } from 'node:url';
import { CHECKOUT, run } from './command.js';
import { ENTRY_POINTS, OLDEST_NODE } from './manifest.js';
import { bootsWithNoPeer, COMPANIONS_WITH_PEERS, followInstallCommands } from './missing-peers.js';
import { checkNestNew } from './nest-new.js';
import { COMPILER_OPTIONS, FORMATS, type Project } from './project.js';
import { BARE_NEST_12, bareNest11, bareNest12, neighbours11, neighbours12 } from './setups.js';
import { installedByPnpm, nest11, nest12, newProject, oldestPeers } from './setups.js';
import { mikroOrm7, otherPeerVersions, SCRATCH, tarball, tool, withWebpack } from './setups.js';
import { checkBundle } from './webpack.js';

type Setup = () => Promise<Project>;

export interface Scenario {
  readonly name: string;
  /** The scenarios of one group share a project, so they run one after the other. */
  readonly group: unknown;
  /** A text that it returns is shown. */
  run(): Promise<string | void>;
}

export const scenarios: Scenario[] = [];

function add(
  name: string,
  setup: Setup,
  check: (project: Project) => Promise<string | void>,
): void {
  scenarios.push({ name, group: setup, run: async () => check(await setup()) });
}

function addAlone(name: string, check: () => Promise<unknown>): void {
  scenarios.push({ name, group: name, run: async () => void (await check()) });
}

// The longest groups come first, so that they overlap with the others.
addAlone('git URL', async () => {
  const clone = path.join(SCRATCH, 'clone');
  await run(SCRATCH, ['git', 'clone', '--quiet', CHECKOUT, clone]);
  const project = await newProject('git');
  await project.install(`git+${pathToFileURL(clone).href}`, ...BARE_NEST_12);
  await project.check('entry-points', { args: ENTRY_POINTS });
});

// Nest 11 applications are mostly CommonJS, and Nest 12 ones ESM.
for (const [nest, setup, format] of [
  ['11', neighbours11, 'cjs'],
  ['12', neighbours12, 'esm'],
] as const) {
  const execute = async (project: Project, fixture: string, ...args: string[]): Promise<string> => {
    await project.compile('pairs', 'i18n');
    const output = await project.execute(`${format}/${fixture}.js`, args);
    return output.replace('fixture passed', '').trim();
  };
  for (const adapter of ['express', 'fastify']) {
    add(`shutdown pairs: nest ${nest}, ${adapter}`, setup, (project) =>
      execute(project, 'pairs', nest, adapter),
    );
  }
  add(`nestjs-i18n: nest ${nest}`, setup, (project) => execute(project, 'i18n'));
}

const checkoutBin = (name: string): string => path.join(CHECKOUT, 'node_modules/.bin', name);

addAlone('tarball: publint', async () =>
  run(SCRATCH, [checkoutBin('publint'), 'run', await tarball(), '--strict']),
);
addAlone('tarball: are the types wrong', async () =>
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
    add(`${label}: ${fixture}`, setup, async (project) => {
      // One run of the compiler serves them all.
      await project.compile(...fixtures);
      await project.check(fixture);
    });
  }
  add(`${label}: companions on BullMQ`, setup, (project) =>
    project.check('companions', { args: ['postgres', 'bullmq'] }),
  );
  add(`${label}: companions on PGlite`, setup, (project) =>
    project.check('companions', { args: ['pglite'] }),
  );
}

/** As `nest new` sets it up for Nest 11: CommonJS through ts-jest, with no flag for ESM. */
async function runJest(project: Project, fixture: string): Promise<void> {
  const compilerOptions = { ...COMPILER_OPTIONS, isolatedModules: true, types: ['node', 'jest'] };
  await project.write('cjs/tsconfig.json', { compilerOptions });
  await project.write('cjs/jest.config.json', {
    moduleFileExtensions: ['js', 'json', 'ts'],
    testRegex: `${fixture}\\.jest\\.ts$`,
    transform: { '^.+\\.(t|j)s$': 'ts-jest' },
    testEnvironment: 'node',
  });
  await run(path.join(project.folder, 'cjs'), [project.bin('jest'), '--runInBand']);
}

add('nest 11: default Jest', nest11, (project) => runJest(project, 'core'));
add('nest 11: companions under the default Jest', nest11, (project) =>
  runJest(project, 'companions'),
);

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

add('node 22: MikroORM 7 and the newest @nestjs-cls/transactional', mikroOrm7, async (project) => {
  await project.check('mikro-orm', { node: await tool('node', '22') });
  return run(project.folder, ['npm', 'ls', '--depth=0', '@nestjs-cls/transactional']);
});

add('pnpm', installedByPnpm, async (project) => {
  await project.compile('container', 'companions');
  for (const fixture of ['container', 'companions']) await project.check(fixture);
});

for (const [nest, setup] of [
  [11, bareNest11],
  [12, bareNest12],
] as const) {
  add(`no optional peers, nest ${nest}: every entry point loads`, setup, async (project) => {
    await project.compile('entry-points', 'own-peers', 'empty.module');
    await project.check('entry-points', { args: ENTRY_POINTS });
  });
  for (const companion of ['scheduling', 'threads']) {
    add(`no optional peers, nest ${nest}: ${companion}`, setup, (project) =>
      bootsWithNoPeer(project, companion),
    );
  }
  // Only the advice for the event emitter depends on the version of Nest.
  for (const companion of nest === 11 ? COMPANIONS_WITH_PEERS : ['transactions']) {
    add(`missing peer, nest ${nest}: ${companion}`, setup, async (bare) => {
      // In a project of its own, the companion is seen to need no other's peer.
      const project = await bare.copyTo(path.join(SCRATCH, `${companion}-on-${nest}`));
      await followInstallCommands(project, companion);
    });
  }
}

add('webpack: a whole bundle of /durable', withWebpack, checkBundle);

add('other versions of peers: it installs and runs', otherPeerVersions, async (project) => {
  await project.compile('container', 'own-peers', 'empty.module');
  await project.check('container');
  await bootsWithNoPeer(project, 'scheduling');
});
for (const companion of ['cls', 'telemetry', 'durable']) {
  add(`other versions of peers: ${companion} names the cure`, otherPeerVersions, (project) =>
    followInstallCommands(project, companion),
  );
}

for (const [moduleResolution, module] of [
  ['node10', 'commonjs'],
  ['node16', 'node16'],
  ['bundler', 'esnext'],
]) {
  add(`types: ${moduleResolution} resolution`, bareNest11, async (project) => {
    // Only these show the types of the library that they are for. The others must need none.
    const entries = ENTRY_POINTS.filter((entry) => !/\/(telemetry|bullmq|eslint)$/.test(entry));
    const imports = entries.map((entry, index) => `export * as entry${index} from '${entry}';`);
    for (const format of FORMATS) await project.write(`${format}/all.ts`, imports.join('\n'));
    const files = FORMATS.flatMap((format) => [`${format}/all.ts`, `${format}/types.ts`]);
    await project.tsc(files, { module, moduleResolution, noEmit: true, skipLibCheck: false });
  });
}

for (const nest of ['11', '12'] as const)
  addAlone(`nest new: nest ${nest}`, () => checkNestNew(nest));
