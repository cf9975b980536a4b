import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { existsSync, renameSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import { PrismaPg } from '@prisma/adapter-pg';

const require = createRequire(import.meta.url);
const here = (path: string) => fileURLToPath(new URL(path, import.meta.url));

export interface PrismaHandle {
  $transaction<Result>(work: (tx: PrismaHandle) => Promise<Result>): Promise<Result>;
  $queryRawUnsafe(text: string, ...values: unknown[]): Promise<Record<string, unknown>[]>;
  $disconnect(): Promise<void>;
}

/** Generates the client once for each version of Prisma, with no download. */
function generatedClient() {
  const { version } = require('@prisma/client/package.json') as { version: string };
  const folder = here(`generated/${version}`);
  if (existsSync(folder)) return folder;
  // Suites run side by side, so the folder appears whole or not at all.
  const draft = here(`generated/${randomUUID()}`);
  const cli = require.resolve('prisma/build/index.js');
  execFileSync(process.execPath, [cli, 'generate', '--schema', here('schema.prisma')], {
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

export function createPrismaClient(connectionString: string, max: number) {
  const { PrismaClient } = require(`${generatedClient()}/index.js`) as {
    PrismaClient: new (options: object) => PrismaHandle;
  };
  return new PrismaClient({
    adapter: new PrismaPg({ connectionString, max }),
    transactionOptions: { maxWait: 120_000, timeout: 120_000 },
  });
}
