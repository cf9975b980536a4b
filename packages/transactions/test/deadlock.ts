import { expect } from '@jest/globals';
import { createConnection } from 'mysql2/promise';
import { insertOrder } from '@nestjs-async/test-support/shop';

/**
 * Stores the orders 100 and 101. The function that it returns makes a MariaDB transaction the victim
 * of a deadlock on them, and swallows the error.
 */
export async function prepareDeadlock(url: string) {
  const rival = await createConnection(url);
  await rival.query(`${insertOrder(100)}, (101, 101)`);
  const lock = (id: number) => `UPDATE orders SET code = code + 1 WHERE id = ${id}`;

  return async (query: (text: string) => Promise<unknown>) => {
    try {
      await rival.query('BEGIN');
      // InnoDB rolls back the transaction that has changed fewer rows.
      const rows = Array.from({ length: 50 }, (_, index) => `(${1000 + index}, 0)`);
      await rival.query(`INSERT INTO orders VALUES ${rows.join()}`);
      await rival.query(lock(101));
      await query(lock(100));
      const [victim] = await Promise.allSettled([query(lock(101)), rival.query(lock(100))]);
      expect(victim.status).toBe('rejected');
    } finally {
      await rival.query('ROLLBACK');
      await rival.end();
    }
  };
}
