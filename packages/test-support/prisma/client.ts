import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { existsSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { PrismaMariaDb } from '@prisma/adapter-mariadb';
import { PrismaPg } from '@prisma/adapter-pg';
import pg from 'pg';

const require = createRequire(import.meta.url);
const here = (path: string) => fileURLToPath(new URL(path, import.meta.url));

export interface PrismaHandle {
  $transaction<Result>(work: (tx: PrismaHandle) => Promise<Result>): Promise<Result>;
  $queryRawUnsafe(text: string, ...values: unknown[]): Promise<Record<string, unknown>[]>;
  $extends(extension: object): PrismaHandle;
  $disconnect(): Promise<void>;
}

/** Generates the client once for each version of Prisma, with no download. */
function generatedClient(provider: string) {
  const { version } = require('@prisma/client/package.json') as { version: string };
  const folder = here(`generated/${version}-${provider}`);
  if (existsSync(folder)) return folder;
  // Suites run side by side, so the folder appears whole or not at all.
  const draft = here(`generated/${randomUUID()}`);
  const cli = require.resolve('prisma/build/index.js');
  execFileSync(process.execPath, [cli, 'generate', '--schema', here(`${provider}.prisma`)], {
    env: {
      ...process.env,
      PRISMA_CLIENT_OUTPUT: draft,
      // Generating does not run the engine, but would fetch it if it were not named.
      PRISMA_SCHEMA_ENGINE_BINARY: process.execPath,
      CHECKPOINT_DISABLE: '1',
    },
  });
  try {
    renameSync(draft, folder);
  } catch (error) {
    if (!existsSync(folder)) throw error;
    rmSync(draft, { recursive: true });
  }
  return folder;
}

/** Prisma 6's CLI would download an engine, so this gives its runtime what `generate` would. */
function prisma6Client(provider: string) {
  const root = dirname(require.resolve('prisma-6/package.json'));
  const compiler = join(root, `build/query_compiler_bg.${provider}`);
  const { getPrismaClient } = require(join(root, 'prisma-client/runtime/client.js'));
  return getPrismaClient({
    generator: { config: { engineType: 'client' }, previewFeatures: [] },
    activeProvider: provider,
    dirname: root,
    relativePath: '.',
    datasourceNames: ['db'],
    inlineDatasources: { db: { url: { fromEnvVar: 'DATABASE_URL', value: null } } },
    inlineSchema: `datasource db {\n provider = "${provider}"\n url = env("DATABASE_URL")\n}`,
    runtimeDataModel: { models: {}, enums: {}, types: {} },
    compilerWasm: {
      getRuntime: async () => require(`${compiler}.js`),
      getQueryCompilerWasmModule: async () =>
        new WebAssembly.Module(readFileSync(`${compiler}.wasm`)),
    },
  });
}

export function prismaClientClass(provider: 'postgresql' | 'mysql', version: 6 | 7 = 7) {
  const found =
    version === 6
      ? prisma6Client(provider)
      : require(`${generatedClient(provider)}/index.js`).PrismaClient;
  return found as new (options: object) => PrismaHandle;
}

/** For a `postgres://` or a `mysql://` URL. */
export function createPrismaClient(url: string, max: number, version: 6 | 7 = 7) {
  const isMysql = url.startsWith('mysql');
  const PrismaClient = prismaClientClass(isMysql ? 'mysql' : 'postgresql', version);
  // Prisma 6 never gives back the connection of a failed COMMIT, and would wait for it at the end.
  const pool = new pg.Pool({ connectionString: url, max }).on('error', () => {});
  const connections: pg.Client[] = [];
  pool.on('connect', (connection) => connections.push(connection as never));
  const client = new PrismaClient({
    adapter: isMysql
      ? new PrismaMariaDb(`${url}?connectionLimit=${max}&acquireTimeout=120000`)
      : new PrismaPg(pool),
    transactionOptions: { maxWait: 120_000, timeout: 120_000 },
  });
  async function close() {
    await client.$disconnect();
    void pool.end();
    await Promise.all(connections.map((connection) => connection.end()));
  }
  return { client, close };
}
