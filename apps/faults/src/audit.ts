import type { GatewayCall } from './gateway.js';
import type { Instance } from './instance.js';
import { query } from './postgres-server.js';
import { requestIdOf, userOf, type AnsweredOrder } from './traffic.js';

/** Each must be zero. */
export const FIGURES = {
  uncharged: 'committed orders left uncharged',
  phantom: 'rolled-back orders charged or notified',
  lost: 'in-memory tasks lost without a report on SIGTERM',
  doubled: 'ticks run twice',
  misbatched: 'batch rows missing or repeated',
  misplaced: "tasks in another request's context",
} as const;

export type Figure = keyof typeof FIGURES;

export interface Records {
  readonly database: string;
  readonly calls: readonly GatewayCall[];
  readonly answered: readonly AnsweredOrder[];
  readonly instances: readonly Instance[];
}

export interface Audit {
  readonly figures: Record<Figure, number>;
  /** Shows that the faults struck work in progress. None may be zero in a full run. */
  readonly evidence: Record<string, number>;
}

export async function audit({ database, calls, answered, instances }: Records): Promise<Audit> {
  const count = async (rows: string): Promise<number> => (await query(database, rows)).length;
  const stored = await query<{ customer: string }>(
    database,
    `SELECT customer FROM orders WHERE customer <> 'past'`,
  );
  const committed = new Set(stored.map(({ customer }) => customer));
  // An order that was confirmed to its client counts, even if the database has lost it.
  for (const order of answered) if (order.isCommitted) committed.add(order.customer);

  const delivered = (kind: string): GatewayCall[] =>
    calls.filter((call) => call.kind === kind && call.isDelivered);
  const customersOf = (some: GatewayCall[]): Set<string> =>
    new Set(some.map(({ customer }) => customer));
  const charged = customersOf(delivered('pay'));
  const notified = customersOf(delivered('notify'));

  const isReported = ({ orderId, instance }: AnsweredOrder): boolean =>
    instance.log.some(
      (line) =>
        line.msg === 'Uncaught task error' &&
        line.task === 'Notifier.send' &&
        line.orderId === orderId,
    );
  const unnotified = answered.filter((it) => it.isCommitted && !notified.has(it.customer));

  const log = instances.flatMap((instance) => instance.log);
  // Only a cron tick names one instant for the whole cluster.
  const ticks = log.filter(({ msg }) => msg === 'Settlement started').map((it) => it.scheduledFor);

  return {
    figures: {
      uncharged: [...committed].filter((customer) => !charged.has(customer)).length,
      phantom: customersOf(calls.filter(({ customer }) => !committed.has(customer))).size,
      lost: unnotified.filter((it) => it.instance.endedBy === 'SIGTERM' && !isReported(it)).length,
      doubled: ticks.length - new Set(ticks).size,
      misbatched: await count(
        `SELECT FROM orders LEFT JOIN settlements ON order_id = id
          WHERE customer = 'past' GROUP BY id HAVING count(order_id) <> 1`,
      ),
      misplaced: calls.filter(
        (call) =>
          call.requestId !== requestIdOf(call.customer) || call.user !== userOf(call.customer),
      ).length,
    },
    evidence: {
      'orders committed': committed.size,
      'orders rolled back': answered.filter(({ isCommitted }) => !isCommitted).length,
      'gateway calls that failed': calls.filter(({ isDelivered }) => !isDelivered).length,
      'tasks reported as abandoned': log.filter(({ err }) => err?.type === 'TaskAbandonedError')
        .length,
      'ticks run': ticks.length,
      'batch rows': await count('SELECT FROM settlements'),
      'batch executions interrupted': await count(
        `SELECT FROM nestjs_async.batch_executions WHERE status <> 'completed'`,
      ),
    },
  };
}
