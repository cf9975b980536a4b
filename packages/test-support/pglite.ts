// Jest gives this file to whoever imports PGlite: see jest.preset.js. It is the real PGlite, but a
// new database is a copy of an empty one, which is far quicker than running initdb.
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { setFlagsFromString } from 'node:v8';
import * as real from '../../node_modules/@electric-sql/pglite/dist/index.js';

export * from '../../node_modules/@electric-sql/pglite/dist/index.js';

// Optimising PostgreSQL's WebAssembly costs more than a test's few statements gain by it.
setFlagsFromString('--no-wasm-dynamic-tiering');
setFlagsFromString('--no-wasm-tier-up');

const manifest = readFileSync('node_modules/@electric-sql/pglite/package.json', 'utf8');
const CACHE = 'node_modules/.cache/nestjs-async';
const EMPTY_DATABASE = `${CACHE}/pglite-${JSON.parse(manifest).version}.tar`;

if (!existsSync(EMPTY_DATABASE)) {
  const database = await real.PGlite.create();
  const dump = await database.dumpDataDir('none');
  await database.close();
  // Renamed into place, because another worker may be reading it by then.
  const draft = `${EMPTY_DATABASE}.${process.pid}`;
  mkdirSync(CACHE, { recursive: true });
  writeFileSync(draft, new Uint8Array(await dump.arrayBuffer()));
  renameSync(draft, EMPTY_DATABASE);
}

export class PGlite extends real.PGlite {
  constructor(first?: string | real.PGliteOptions, second?: real.PGliteOptions) {
    const options = typeof first === 'object' ? first : { dataDir: first, ...second };
    const isNew = !options.dataDir && !options.fs && !options.loadDataDir;
    super(isNew ? { ...options, loadDataDir: new Blob([readFileSync(EMPTY_DATABASE)]) } : options);
  }

  static override create = (async (...args: ConstructorParameters<typeof PGlite>) => {
    const database = new PGlite(...args);
    await database.waitReady;
    return database;
  }) as typeof real.PGlite.create;
}
