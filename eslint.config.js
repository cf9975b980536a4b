import { readFileSync } from 'node:fs';
import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import nestjsAsync from 'nestjs-async/eslint';
import ts from 'typescript-eslint';
import { noImportCycle } from './packages/tooling/no-import-cycle.js';

const tsconfig = JSON.parse(readFileSync(new URL('tsconfig.json', import.meta.url), 'utf8'));
const local = { rules: { 'no-import-cycle': noImportCycle(tsconfig.compilerOptions.paths) } };
const tests = ['**/*spec.ts', '**/test/**', 'packages/test-support/**'];
const throughEntryPoints = {
  regex: '^(\\.\\./)+[a-z-]+/(src|dist)/',
  message: 'Packages meet only at their entry points. Import nestjs-async/<name>.',
};
const restrictImports = (...patterns) => ({ 'no-restricted-imports': ['error', { patterns }] });

export default defineConfig(
  { ignores: ['**/dist/', '**/generated/', '.nx/', '.data/'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ['packages/*/assets/**'], languageOptions: { globals: globals.browser } },
  {
    files: ['**/*.ts'],
    extends: [ts.configs.recommended],
    rules: { '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_' }] },
  },
  {
    files: ['{packages,apps}/*/src/**/*.ts'],
    ignores: tests,
    extends: [ts.configs.recommendedTypeCheckedOnly, nestjsAsync.configs.recommended],
    plugins: { local },
    languageOptions: {
      parserOptions: { project: 'tsconfig.source.json', tsconfigRootDir: import.meta.dirname },
    },
    rules: {
      ...restrictImports(throughEntryPoints),
      'local/no-import-cycle': 'error',
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      // A task's error is passed on as it was thrown, whatever it is.
      '@typescript-eslint/prefer-promise-reject-errors': ['error', { allowThrowingUnknown: true }],
    },
  },
  {
    files: ['packages/core/src/**/*.ts'],
    ignores: tests,
    rules: restrictImports(throughEntryPoints, {
      regex: '^nestjs-async(?!/internal/codec$)',
      message: 'Core imports no companion.',
    }),
  },
);
