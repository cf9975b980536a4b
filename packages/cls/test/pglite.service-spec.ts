import { PGlite } from '@electric-sql/pglite';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { withTransactionEvents } from 'nestjs-async/cls';
import { PGLITE_ORMS } from '@nestjs-async/test-support/orms';
import { POSTGRES_TABLE } from '@nestjs-async/test-support/shop';
import { transactionalSuite } from './transactional-suite.js';

const db = new PGlite();
beforeAll(async () => void (await db.query(POSTGRES_TABLE)), 120_000);
afterAll(() => db.close());

describe.each(PGLITE_ORMS)('$name', ({ open }) => transactionalSuite(() => open(db), 'pglite'));

it('refuses what is not an adapter', () => {
  expect(() => withTransactionEvents(db as never)).toThrow('an adapter for ClsPluginTransactional');
});
