import { auditOrders } from './order-audit.js';
import { Cluster, type Fault, type Services } from './cluster.js';
import type { Audit } from './figures.js';
import { Gateway } from './gateway.js';
import { auditTiming, type Engine } from './timing-audit.js';
import { JobStore, REDIS_PREFIX } from './job-store.js';
import type { Patch } from './patches.js';
import { query, type PostgresServer } from './postgres-server.js';
import { RedisServer } from './redis-server.js';
import { Relay } from './relay.js';
import { ADDED_METHOD, REMOVED_METHOD } from './releases.js';
import { fellToZero, seededRandom, waitForZero } from './support.js';
import { Traffic } from './traffic.js';

export interface Scenario {
  readonly seed: number;
  readonly engine: Engine;
  readonly orders: number;
  /** Spread evenly over the orders. */
  readonly faults: readonly Fault[];
  readonly patches: readonly Patch[];
  /** How long work may stand still at the end, before what is left goes into the figures. */
  readonly patienceMillis: number;
}

const SETTINGS = {
  WORK_MILLIS: '10',
  // Few enough for tasks to queue, which is when one could inherit another's context.
  NOTIFY_CONCURRENCY: '8',
  DATABASE_TIMEOUT_MILLIS: '5000',
  SHUTDOWN_TIMEOUT: '4s',
  LEASE: '3s',
  SWEEP_INTERVAL: '500ms',
  SETTLEMENT_CRON: '* * * * * *',
  // Small enough for the job to be still running when the fault strikes.
  SETTLEMENT_CHUNK_SIZE: '20',
};

const ORDER_JOBS = [{ name: 'Payments.charge' }, { queue: 'webhooks' }];

export async function play(postgres: PostgresServer, scenario: Scenario): Promise<Audit> {
  const { seed, engine, orders, faults, patches, patienceMillis } = scenario;
  const database = await postgres.createDatabase();
  const gateway = new Gateway(seededRandom(seed));
  const relay = new Relay(database, seededRandom(seed + 2));
  const redis = engine === 'BullMQ' ? new RedisServer() : undefined;
  const [relayed] = await Promise.all([relay.start(), gateway.start(), redis?.start()]);
  const services: Services = { postgres, database, gateway, relay, redis };
  const hasDeploy = faults.includes('rolling deploy');

  const cluster = new Cluster(services, patches, {
    ...SETTINGS,
    DATABASE_URL: faults.includes('silent connections') ? relayed : database,
    ...(redis && { REDIS_URL: redis.url, REDIS_PREFIX }),
  });
  await cluster.start(hasDeploy ? 'old' : undefined);

  const traffic = new Traffic(cluster.current, seededRandom(seed + 1));
  const answered = (count: number): Promise<void> =>
    waitForZero('the orders', () => count - traffic.answered.length);
  for (const [index, fault] of faults.entries()) {
    await answered(Math.ceil((orders * (index + 1)) / (faults.length + 1)));
    await cluster.suffer(fault);
  }
  await answered(orders);
  await traffic.stop();

  gateway.isFlapping = false;
  const jobs = await JobStore.open(database, redis?.url);
  await fellToZero(async () => {
    const unfinished = await jobs.unfinished(...ORDER_JOBS, { name: ADDED_METHOD });
    const unsent = await query(database, 'SELECT FROM failed_notifications');
    return unfinished + unsent.length + (await cluster.unsettledRows());
  }, patienceMillis);
  const stuck = await jobs.unfinished(...ORDER_JOBS);

  // The removed method's jobs have held up no other. They must still be there for a rollback.
  const orphaned = await jobs.unfinished({ name: REMOVED_METHOD });
  if (orphaned > 0 && hasDeploy) {
    await cluster.rollOneBack();
    await fellToZero(() => jobs.unfinished({ name: REMOVED_METHOD }), patienceMillis);
  }

  await jobs.close();
  await cluster.stop();
  gateway.close();
  relay.close();
  await redis?.crash();

  const { calls } = gateway;
  const ofOrders = await auditOrders({ database, calls, traffic, instances: cluster.all });
  const ofTiming = auditTiming(engine, calls, cluster.all);
  return {
    figures: { ...ofOrders.figures, ...ofTiming.figures, stuck, hung: relay.hung },
    evidence: {
      ...ofOrders.evidence,
      ...ofTiming.evidence,
      'connections silenced': relay.silenced,
      'jobs that outlived their method': orphaned,
    },
  };
}
