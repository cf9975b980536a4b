import { readFileSync } from 'node:fs';
import { pathsToModuleNameMapper } from 'ts-jest';

const { paths } = JSON.parse(
  readFileSync(new URL('tsconfig.json', import.meta.url), 'utf8'),
).compilerOptions;

// Nest 12 is ESM-only, so Jest runs in ESM mode. Each file is only transpiled, so nothing checks
// the types in a test. `npm run typecheck` checks the source.
export default {
  testEnvironment: 'node',
  setupFilesAfterEnv: ['<rootDir>/jest.setup.js'],
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.ts$': ['ts-jest', { useESM: true, tsconfig: '<rootDir>/tsconfig.spec.json' }] },
  moduleNameMapper: {
    ...pathsToModuleNameMapper(paths, { prefix: '<rootDir>/' }),
    // The real PGlite, with a quicker way to a new database.
    '^@electric-sql/pglite$': '<rootDir>/packages/test-support/pglite.ts',
    // Fastify's middie requires an ESM-only release, which Jest cannot do before Node 24.9.
    '^path-to-regexp$': '<rootDir>/node_modules/path-to-regexp',
    '^(\\.{1,2}/.*)\\.js$': ['$1.js', '$1.ts'],
  },
  modulePathIgnorePatterns: ['<rootDir>/.nx/', '<rootDir>/(packages|apps)/[^/]+/dist/'],
};
