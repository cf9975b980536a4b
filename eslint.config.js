import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import ts from 'typescript-eslint';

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
    extends: [ts.configs.recommendedTypeCheckedOnly],
    languageOptions: {
      parserOptions: { project: 'tsconfig.source.json', tsconfigRootDir: import.meta.dirname },
    },
    rules: {
      ...restrictImports(throughEntryPoints),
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
