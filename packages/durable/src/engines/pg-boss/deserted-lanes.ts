import { CHANGED, changeJobs, type Change } from './changes.js';
import type { Store } from './store.js';
import { headOfLaneSql, withdrawTicketsSql } from './tickets.js';

const LONG_AGO = `now() - interval '6 seconds'`;

/** A lane may have a large backlog. */
const SLOW = { timeout: 60_000 };

/**
 * A ticket takes a place or a token of its job's limits. If no process runs its lane, as after a
 * deploy that has removed the method, it would keep those for ever from the methods that share the
 * limits. So the limited jobs of such a lane are shelved until a process that runs it turns up.
 *
 * @param served lanes that have tickets or are deserted, and that this process runs
 * @param others lanes that have tickets, and that it does not run
 */
export function attendLanes(outer: Store, served: string[], others: string[]): Promise<Change> {
  const { schema, jobs } = outer;
  return outer.transaction(async (store) => {
    await store.lock('admission');
    return changeJobs(
      store,
      `resumed AS (SELECT id, queue FROM ${schema}.durable_lanes WHERE id = ANY ($1) AND is_deserted),
       seen AS (UPDATE ${schema}.durable_lanes SET seen_at = now(), is_deserted = false WHERE id = ANY ($1)),
       deserted AS (
         UPDATE ${schema}.durable_lanes l SET is_deserted = true
          WHERE id = ANY ($2) AND seen_at < ${LONG_AGO}
            AND (is_deserted OR (SELECT created_on FROM (${headOfLaneSql(schema, 'l.id', '1')}) head) < ${LONG_AGO})
            AND EXISTS (SELECT FROM ${jobs} WHERE lane = l.id AND ticket IS NOT NULL AND concurrency_key <> ''
                        UNION ALL
                        SELECT FROM ${jobs} WHERE lane = l.id AND ticket IS NOT NULL AND rate_key <> ''
                                              AND started_at IS NULL)
         RETURNING id, queue),
       locked AS MATERIALIZED (
         SELECT id, lane, ticket FROM ${jobs} WHERE id = ANY (ARRAY(
           SELECT j.id FROM deserted l JOIN ${jobs} j ON j.queue = l.queue AND j.lane = l.id
            WHERE j.state IN ('held', 'waiting') AND (j.concurrency_key <> '' OR j.rate_key <> '')
           UNION ALL
           SELECT j.id FROM resumed l JOIN ${jobs} j ON j.queue = l.queue AND j.lane = l.id
            WHERE j.state = 'shelved'))
            AND state || '' IN ('held', 'waiting', 'shelved')
          ORDER BY id FOR UPDATE),
       ${withdrawTicketsSql(schema, 'locked')},
       changed AS (
         UPDATE ${jobs} j SET ticket = NULL, state = CASE WHEN j.lane = ANY ($1) THEN 'held' ELSE 'shelved' END
          WHERE j.id = ANY (ARRAY(SELECT id FROM locked)) RETURNING ${CHANGED})`,
      [served, others],
      SLOW,
    );
  });
}
