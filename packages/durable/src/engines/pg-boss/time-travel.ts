import { INBOX_TABLE } from './schema.js';
import { millis, millisUntil, type Store } from './store.js';
import type { Tickets } from './tickets.js';

/** The database's clock cannot be moved, so the stored times are. History stays as it is. */
export async function fastForward(store: Store, limit: number): Promise<number> {
  const { schema, jobs } = store;
  const [next] = await store.rows<{ dueIn: number | null }>(
    `SELECT ${millisUntil(`least(
       (SELECT min(run_at) FROM ${jobs} WHERE state = 'delayed'),
       (SELECT min(wake_at) FROM ${schema}.durable_rates),
       (SELECT min(offer_at) FROM ${schema}.durable_schedules WHERE NOT is_paused))`)} AS "dueIn"`,
  );
  const step = Math.min(Math.max(Math.ceil(next!.dueIn ?? limit), 0), limit);
  const back = (...columns: string[]): string =>
    columns.map((column) => `${column} = ${column} - ${millis('$1::float8')}`).join();
  await store.rows(
    `WITH jobs AS (
       UPDATE ${jobs} SET ${back('created_at', 'run_at', 'debounce_until')}
        WHERE state IN ('delayed', 'held', 'waiting')),
     rates AS (UPDATE ${schema}.durable_rates SET ${back('counted_at', 'held_until', 'wake_at')})
     UPDATE ${schema}.durable_schedules SET ${back('due_at', 'offer_at')} WHERE NOT is_paused`,
    [step],
  );
  return step;
}

const CLEARED = ['jobs', 'aliases', 'outcomes', 'signals', 'lines', 'rates', 'schedules'];

export function clearTables(outer: Store, tickets: Tickets): Promise<void> {
  return outer.transaction(async (store) => {
    for (const table of [INBOX_TABLE, ...CLEARED.map((name) => `durable_${name}`)]) {
      await store.rows(`DELETE FROM ${store.schema}.${table}`);
    }
    await store.rows(
      `UPDATE ${store.schema}.durable_queues SET is_paused = false, concurrency = NULL`,
    );
    await tickets.clear(store);
  });
}
