import type { Audit } from './figures.js';
import { DEMO_CALLS, type GatewayCall } from './gateway.js';
import { query } from './postgres-server.js';
import type { Records } from './records.js';
import { isShipped } from './releases.js';
import { requestIdOf, userOf, type AnsweredOrder } from './traffic.js';

/** Compares what was ordered with what the database, the gateway and the logs have. */
export async function auditOrders({
  database,
  calls,
  traffic,
  instances,
  jobs,
  faults,
}: Records): Promise<Audit> {
  const { answered, takenBy } = traffic;
  const count = async (rows: string): Promise<number> => (await query(database, rows)).length;
  const stored = await query<{ customer: string }>(
    database,
    `SELECT customer FROM orders WHERE customer <> 'past'`,
  );
  const committed = new Set(stored.map(({ customer }) => customer));
  // An order that was confirmed to its client counts, even if the database has lost it.
  for (const order of answered) if (order.isCommitted) committed.add(order.customer);

  const customersOf = (fits: (call: GatewayCall) => boolean): Set<string> =>
    new Set(calls.filter(fits).map(({ customer }) => customer));
  const delivered = (what: string): Set<string> =>
    customersOf(({ kind, event = kind, isDelivered }) => event === what && isDelivered);
  const without = (what: string): string[] => {
    const served = delivered(what);
    return [...committed].filter((customer) => !served.has(customer));
  };
  const inVain = (kind: string): number =>
    customersOf((call) => call.kind === kind && !committed.has(call.customer)).size;
  const notified = delivered('notify');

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

  const ofDeploy = {
    strayed: [
      ...without('receipt').filter((customer) => takenBy.get(customer)!.release === 'old'),
      ...without('invoice').filter((customer) => takenBy.get(customer)!.release === 'new'),
    ].length,
    stranded: [...without('shipment'), ...without('label')].filter(isShipped).length,
  };
  const reminders = await jobs.count({ name: 'Reminders.remind', state: 'delayed' });

  return {
    figures: {
      uncharged: without('pay').length,
      untold: new Set([...without('order.placed'), ...without('order.charged')]).size,
      chargedInVain: inVain('pay'),
      notifiedInVain: inVain('notify'),
      lost: unnotified.filter((it) => it.instance.endedBy === 'SIGTERM' && !isReported(it)).length,
      doubled: ticks.length - new Set(ticks).size,
      misbatched: await count(
        `SELECT FROM orders LEFT JOIN settlements ON order_id = id
          WHERE customer = 'past' GROUP BY id HAVING count(order_id) <> 1`,
      ),
      misplaced: calls.filter(
        ({ kind, customer, requestId, user }) =>
          DEMO_CALLS.includes(kind) &&
          (requestId !== requestIdOf(customer) || user !== userOf(customer)),
      ).length,
      unreminded: Math.abs(committed.size - reminders),
      ...(faults.includes('rolling deploy') && ofDeploy),
    },
    evidence: {
      'orders committed': committed.size,
      'orders rolled back': answered.filter(({ isCommitted }) => !isCommitted).length,
      'gateway calls that failed': calls.filter(({ isDelivered }) => !isDelivered).length,
      ...(faults.includes('SIGTERM, too slow') && {
        'tasks reported as abandoned': log.filter(({ err }) => err?.type === 'TaskAbandonedError')
          .length,
      }),
      'ticks run': ticks.length,
      'batch rows': await count('SELECT FROM settlements'),
      ...(faults.includes('SIGKILL') && {
        'batch executions interrupted': await count(
          `SELECT FROM nestjs_async.batch_executions WHERE status <> 'completed'`,
        ),
      }),
    },
  };
}
