import { audit, type Audit, type Figure } from './audit.js';
import { Cluster, type Fault } from './cluster.js';
import { Gateway } from './gateway.js';
import { query, type PostgresServer } from './postgres-server.js';
import { cameTrue, seededRandom, waitFor } from './support.js';
import { Traffic } from './traffic.js';

export interface Scenario {
  readonly seed: number;
  readonly orders: number;
  /** Spread evenly over the orders. */
  readonly faults: readonly Fault[];
  readonly withoutSafeguardOf?: Figure;
}

const UNFINISHED_WORK = `
  SELECT FROM nestjs_async.job
  UNION ALL SELECT FROM failed_notifications
  UNION ALL SELECT FROM nestjs_async.batch_executions GROUP BY instance_id
    HAVING NOT bool_or(status = 'completed')
  LIMIT 1`;

export async function play(server: PostgresServer, scenario: Scenario): Promise<Audit> {
  const { seed, orders, faults, withoutSafeguardOf } = scenario;
  const database = await server.createDatabase();
  const gateway = new Gateway(seededRandom(seed));
  const gatewayUrl = await gateway.start();
  const cluster = new Cluster(server, database, gateway, {
    NOTIFY_URL: `${gatewayUrl}/notify`,
    PAYMENT_URL: `${gatewayUrl}/pay`,
    WORK_MILLIS: '10',
    // Few enough for tasks to queue, which is when one could inherit another's context.
    NOTIFY_CONCURRENCY: '12',
    SHUTDOWN_TIMEOUT: '4s',
    LEASE: '3s',
    SWEEP_INTERVAL: '500ms',
    SETTLEMENT_CRON: '* * * * * *',
    // Small enough for the job to be still running when the fault strikes.
    SETTLEMENT_CHUNK_SIZE: '20',
    ...(withoutSafeguardOf && {
      NODE_OPTIONS: `--import ${new URL(`saboteur.js?${withoutSafeguardOf}`, import.meta.url).href}`,
    }),
  });
  await cluster.start();

  const traffic = new Traffic(cluster.current, seededRandom(seed + 1));
  const answered = (count: number): Promise<void> =>
    waitFor(`${count} orders`, () => traffic.answered.length >= count);
  for (const [index, fault] of faults.entries()) {
    await answered(Math.ceil((orders * (index + 1)) / (faults.length + 1)));
    await cluster.suffer(fault);
  }
  await answered(orders);
  await traffic.stop();

  // Whatever is still undone after this shows in the figures.
  gateway.isFlapping = false;
  await cameTrue(async () => (await query(database, UNFINISHED_WORK)).length === 0, 90_000);
  await cluster.stop();
  gateway.close();
  const { calls } = gateway;
  return audit({ database, calls, answered: traffic.answered, instances: cluster.all });
}
