import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, it } from '@jest/globals';
import { Linter } from 'eslint';
import ts from 'typescript-eslint';
import { noImportCycle } from '../no-import-cycle.js';

function lintFirst(files: Record<string, string>) {
  const cwd = mkdtempSync(join(tmpdir(), 'cycle-'));
  try {
    for (const [name, text] of Object.entries(files)) writeFileSync(join(cwd, name), text);
    const config = {
      files: ['*.ts'],
      languageOptions: { parser: ts.parser },
      plugins: { local: { rules: { cycle: noImportCycle({ entry: [join(cwd, 'c.ts')] }) } } },
      rules: { 'local/cycle': 'error' },
    };
    const messages = new Linter({ cwd }).verify(files['a.ts'], config as never, join(cwd, 'a.ts'));
    return messages.map(({ message }) => message);
  } finally {
    rmSync(cwd, { recursive: true });
  }
}

it.each([
  "import type { A } from './a.js';",
  "export * from './a.js';",
  "type A = import('./a.js').A;",
])('finds a circle through an entry point that is closed by: %s', (closing) => {
  const files = {
    'a.ts': "import type { B } from './b.js';",
    'b.ts': "import type { C } from 'entry';",
    'c.ts': closing,
  };

  expect(lintFirst(files)).toEqual([expect.stringContaining('a.ts → b.ts → c.ts → a.ts')]);
});

it('allows two ways to one file', () => {
  const files = {
    'a.ts': "import './b.js'; import './c.js'; import 'node:fs';",
    'b.ts': "import './c.js';",
    'c.ts': "// import './a.js';",
  };

  expect(lintFirst(files)).toEqual([]);
});
