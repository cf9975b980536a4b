import { readFileSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import { compileSnippets } from '../../core/test/compile-snippets.js';

it('lets types flow from reader to processor to writer', () => {
  const steps = readFileSync(new URL('step-types.ts', import.meta.url), 'utf8');
  expect(compileSnippets({ steps })).toEqual({ steps: [] });
}, 120_000);
