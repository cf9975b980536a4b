import { runInThisContext } from 'node:vm';

// Loaded by Node and not by Jest, which would parse its 9 MB again for each test file, and in whose
// sandbox it runs at half the speed.
export const ts: typeof import('typescript') = runInThisContext('process')
  .getBuiltinModule('module')
  .createRequire(import.meta.url)('typescript');
