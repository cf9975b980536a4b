import { PGlite } from '@electric-sql/pglite';
import { afterAll, expect, it } from '@jest/globals';
import { isOutage, openDatabase } from './index.js';

const pglite = new PGlite();
afterAll(() => pglite.close());

// It waits out real deadlines.
it('names the cause, and runs nothing, if a transaction waits for our statement', async () => {
  const database = await openDatabase(pglite, 'the test');
  const errors = await pglite.transaction(() =>
    Promise.all(
      [1, 2, 3].map(() => database.query('CREATE TABLE late ()').catch((error) => error)),
    ),
  );
  for (const error of errors) {
    expect(error.message).toContain('an open transaction is holding it');
    expect(isOutage(error)).toBe(true);
  }
  await expect(database.query('SELECT FROM late')).rejects.toThrow('does not exist');
});
