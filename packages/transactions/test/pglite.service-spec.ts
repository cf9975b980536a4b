import { PGlite } from '@electric-sql/pglite';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { drizzle } from 'drizzle-orm/pglite';
import { Durable, DurableModule } from 'nestjs-async/durable';
import { runDurableJobs } from 'nestjs-async/testing';
import {
  currentTransaction,
  trackTransaction,
  trackTransactionsOf,
} from 'nestjs-async/transactions';
import { boot } from '@nestjs-async/test-support';
import { PGLITE_ORMS } from '@nestjs-async/test-support/orms';
import { boom, ignore, POSTGRES_TABLE } from '@nestjs-async/test-support/shop';
import { contractSuite, WAYS } from './contract-suite.js';

let db: PGlite;
beforeAll(async () => {
  db = new PGlite();
  await db.query(POSTGRES_TABLE);
}, 120_000);
afterAll(() => db.close());

// Tracking changes the instance, so the ways that do not track it come first.
describe.each(WAYS)('%s', (way) => {
  describe.each([...PGLITE_ORMS].reverse())('$name', (entry) =>
    contractSuite(entry, () => db, 'pglite', way),
  );
});

it('finds a swallowed SQL error on an unknown handle through the sql option', async () => {
  const work = trackTransaction(
    (run: (handle: { raw: PGlite['query'] }) => Promise<unknown>) =>
      db.transaction((tx) => run({ raw: tx.query })),
    ({ raw }) => raw('SELECT 1 / 0').catch(ignore),
    { sql: ({ raw }) => ({ query: (text) => raw(text) }) },
  );
  await expect(work).rejects.toThrow('cannot commit');
});

it("runs raw SQL through Drizzle when it does not know Drizzle's driver", async () => {
  const driver = {
    transaction: (run: (client: object) => Promise<unknown>) =>
      db.transaction((tx) => run({ query: tx.query })),
  };
  const orm = drizzle({ client: driver as unknown as PGlite });
  const { rows } = await trackTransaction(
    (run) => orm.transaction(run),
    () => currentTransaction()!.sql!.query('SELECT $1::int AS seven', [7]),
  );
  expect(rows).toEqual([{ seven: 7 }]);
});

it('stores a job exactly if the transaction commits, on the PGlite that holds the jobs', async () => {
  const charged: number[] = [];
  class Payments {
    @Durable()
    async charge(id: number): Promise<void> {
      charged.push(id);
    }
  }
  const imports = [DurableModule.forRoot({ database: trackTransactionsOf(db), workers: false })];
  const { app } = await boot({ imports, providers: [Payments] });
  const payments = app.get(Payments);
  for (const orm of [db, trackTransactionsOf(drizzle(db))]) {
    await orm.transaction(() => payments.charge(1));
    await orm.transaction(() => payments.charge(-1).then(() => Promise.reject(boom))).catch(ignore);
  }
  await db.transaction((tx) => payments.charge(-2).then(() => tx.rollback()));
  await runDurableJobs(app);
  expect(charged).toEqual([1, 1]);
});
