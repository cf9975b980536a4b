import { mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { CHECKOUT, lazy, run } from './command.js';
import { oldest } from './manifest.js';
import { Project } from './project.js';

export const SCRATCH = mkdtempSync(path.join(tmpdir(), 'nestjs-async-package-'));

export const tarball = lazy(async () => {
  const pack = [
    'npm',
    'pack',
    '--ignore-scripts',
    '--json',
    '--pack-destination',
    SCRATCH,
  ] as const;
  const [{ filename }] = JSON.parse(await run(CHECKOUT, pack)) as [{ filename: string }];
  return path.join(SCRATCH, filename);
});

const nest = (version: string, ...packages: string[]): string[] =>
  packages.map((name) => `@nestjs/${name}@${version}`);

const BASICS = ['rxjs@7', 'reflect-metadata@0.2', '@types/node@20'];
const BARE_NEST_11 = [...nest('11', 'common', 'core'), ...BASICS, 'typescript@5.7'];
export const BARE_NEST_12 = [...nest('12', 'common', 'core'), ...BASICS, 'typescript@6.0'];

const COMPANION_PEERS = [
  '@electric-sql/pglite',
  '@nestjs-cls/transactional',
  '@opentelemetry/api',
  'bullmq',
  'ioredis',
  'nestjs-cls',
  'pg',
];
const FOR_FIXTURES = [
  '@opentelemetry/sdk-trace-base@2',
  '@opentelemetry/context-async-hooks@2',
  '@types/pg@8',
];
const NEWEST_PEERS = [
  '@electric-sql/pglite',
  '@nestjs-cls/transactional@3',
  '@opentelemetry/api@1',
  'bullmq@6',
  'ioredis',
  'nestjs-cls@6',
  'pg@8',
  ...FOR_FIXTURES,
];
const FULL_NEST_12 = [
  ...BARE_NEST_12,
  ...nest('12', 'platform-express', 'schedule', 'event-emitter'),
  ...NEWEST_PEERS,
];

export function newProject(name: string): Promise<Project> {
  return Project.create(path.join(SCRATCH, name));
}

async function installed(name: string, packages: readonly string[]): Promise<Project> {
  return (await newProject(name)).install(await tarball(), ...packages);
}

/** The path of a program that is installed from npm into a folder of its own. */
export async function tool(program: string, version: string, from = program): Promise<string> {
  const project = await newProject(`tool-${program}-${version}`);
  return (await project.install(`${from}@${version}`)).bin(program);
}

export const bareNest11 = lazy(() => installed('bare-nest-11', BARE_NEST_11));
export const bareNest12 = lazy(() => installed('bare-nest-12', BARE_NEST_12));

export const nest11 = lazy(() =>
  installed('nest-11', [
    ...BARE_NEST_11,
    ...nest('11', 'platform-express', 'platform-fastify', 'microservices', 'testing'),
    ...['@nestjs/schedule@6', '@nestjs/event-emitter@3', ...NEWEST_PEERS],
    ...['jest@30', 'ts-jest@29', '@types/jest@30'],
  ]),
);

export const nest12 = lazy(() =>
  installed('nest-12', [
    ...FULL_NEST_12,
    ...nest('12', 'platform-fastify', 'microservices'),
    ...['@swc/core@1', '@swc/cli@0.7'],
  ]),
);

const NEIGHBOURS = [
  ...['platform-express', 'platform-fastify', 'platform-socket.io', 'websockets'],
  ...['microservices', 'terminus', 'bullmq'],
];
const FOR_NEIGHBOURS = [
  'bullmq@5',
  'socket.io-client@4',
  'pg@8',
  '@types/pg@8',
  '@electric-sql/pglite',
];

// nestjs-i18n 10.8 changed how a context is made, so the two have one from either side.
export const neighbours11 = lazy(() =>
  installed('neighbours-11', [
    ...BARE_NEST_11,
    ...nest('11', ...NEIGHBOURS),
    ...['@nestjs/event-emitter@3', 'nestjs-i18n@10.6', ...FOR_NEIGHBOURS],
  ]),
);

export const neighbours12 = lazy(() =>
  installed('neighbours-12', [
    ...BARE_NEST_12,
    ...nest('12', ...NEIGHBOURS, 'event-emitter'),
    ...['nestjs-i18n@10.8.5', ...FOR_NEIGHBOURS],
  ]),
);

export const withWebpack = lazy(() =>
  installed('webpack', [
    ...BARE_NEST_11,
    'pg@8',
    '@types/pg@8',
    '@electric-sql/pglite',
    'webpack@5',
    'webpack-cli@6',
  ]),
);

export const mikroOrm7 = lazy(() =>
  installed('mikro-orm-7', [
    ...BARE_NEST_12,
    ...['core', 'postgresql', 'nestjs'].map((name) => `@mikro-orm/${name}@7`),
    ...['@nestjs-cls/transactional@latest', 'pg@8', '@types/pg@8'],
    '@electric-sql/pglite',
  ]),
);

/** An application that has other versions of our optional peers, for purposes of its own. */
export const otherPeerVersions = lazy(async () => {
  const project = await newProject('other-versions');
  await project.write('future/package.json', { name: '@opentelemetry/api', version: '99.0.0' });
  const others = ['nestjs-cls@5', '@nestjs/schedule@5', 'pg@7', 'piscina@4', './future'];
  await project.install(...BARE_NEST_11, ...others);
  return project.install(await tarball());
});

/** Every peer at the oldest version that we support. */
export const oldestPeers = lazy(() => {
  const required = ['@nestjs/common', '@nestjs/core', 'reflect-metadata', 'rxjs'];
  const peers = [...required, '@nestjs/event-emitter', ...COMPANION_PEERS];
  const express = oldest('@nestjs/core').replace('core', 'platform-express');
  const others = [
    express,
    '@nestjs/schedule@6.0.0',
    ...FOR_FIXTURES,
    '@types/node@20',
    'typescript@5.7',
  ];
  return installed('oldest', [...peers.map(oldest), ...others]);
});

export async function installedByPnpm(): Promise<Project> {
  const pnpm = await tool('pnpm', '10');
  const project = await newProject('pnpm');
  // Nothing is hoisted, so a dependency that we use but do not declare is not found.
  const flags = ['--store-dir', path.join(SCRATCH, 'pnpm-store'), '--config.hoist=false'];
  await run(project.folder, [pnpm, 'add', ...flags, await tarball(), ...FULL_NEST_12]);
  return project;
}
