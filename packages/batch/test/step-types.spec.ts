import { readFileSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import { compileSnippets } from '@nestjs-async/test-support/compile-snippets';

it('lets types flow from reader to processor to writer', () => {
  const steps = readFileSync(new URL('step-types.ts', import.meta.url), 'utf8');
  expect(compileSnippets({ steps })).toEqual({ steps: [] });
}, 120_000);
