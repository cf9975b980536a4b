import { Cluster } from './cluster.js';
import { strike, type Fault, type Findings } from './faults.js';
import { sumOf, type Audit } from './figures.js';
import { BOOKINGS_TABLE, WITH_FULFILMENT, WORKFLOW } from './fulfilment.js';
import { Gateway } from './gateway.js';
import { JobStore, REDIS_PREFIX } from './job-store.js';
import { auditOrders } from './order-audit.js';
import type { Patch } from './patches.js';
import { query, type PostgresServer } from './postgres-server.js';
import type { Records } from './records.js';
import { ON_A_CLUSTER, RedisCluster } from './redis-cluster.js';
import { RedisServer } from './redis-server.js';
import { Relay } from './relay.js';
import { ADDED_METHOD, LIMITED_METHOD, MOVED_METHOD, REMOVED_METHOD } from './releases.js';
import { fellToZero, say, seededRandom, waitForZero } from './support.js';
import { auditTiming } from './timing-audit.js';
import { Traffic } from './traffic.js';
import { auditWorkflows } from './workflow-audit.js';

/** Where the jobs are kept. */
export type Place = 'PostgreSQL' | 'Redis' | 'Redis Cluster';

export interface Scenario {
  readonly seed: number;
  readonly place: Place;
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

/** Those that must have finished at the end. */
const ORDER_JOBS = [{ name: 'Payments.charge' }, { queue: 'webhooks' }];
const MOVED_JOBS = Object.values(MOVED_METHOD).map((name) => ({ name }));
const DEPLOY_JOBS = [...MOVED_JOBS, { name: LIMITED_METHOD }, { name: ADDED_METHOD }];

const AUDITS: readonly ((records: Records) => Audit | Promise<Audit>)[] = [
  auditOrders,
  auditTiming,
  auditWorkflows,
];

const REDIS_FOR = { PostgreSQL: undefined, Redis: RedisServer, 'Redis Cluster': RedisCluster };

export async function play(postgres: PostgresServer, scenario: Scenario): Promise<Audit> {
  const { seed, place, orders, faults, patienceMillis } = scenario;
  const database = await postgres.createDatabase();
  await query(database, BOOKINGS_TABLE);
  const gateway = new Gateway(seededRandom(seed));
  const relay = new Relay(database, seededRandom(seed + 2));
  const redis = REDIS_FOR[place] && new REDIS_FOR[place]();
  const [relayed] = await Promise.all([relay.start(), gateway.start(), redis?.start()]);
  const hasDeploy = faults.includes('rolling deploy');
  const needsRelay = faults.includes('silent connections') || faults.includes('FATAL errors');

  const patches = [
    ...scenario.patches,
    ...WITH_FULFILMENT,
    ...(place === 'Redis Cluster' ? ON_A_CLUSTER : []),
  ];
  const cluster = new Cluster(database, gateway, patches, {
    ...SETTINGS,
    DATABASE_URL: needsRelay ? relayed : database,
    ...(redis && { REDIS_URL: redis.url, REDIS_PREFIX }),
  });
  await cluster.start(hasDeploy ? 'old' : undefined);

  const traffic = new Traffic(cluster.current, seededRandom(seed + 1));
  const answered = (count: number): Promise<void> =>
    waitForZero('the orders', () => count - traffic.answered.length);
  const findings: (Findings | void)[] = [];
  for (const [index, fault] of faults.entries()) {
    await answered(Math.ceil((orders * (index + 1)) / (faults.length + 1)));
    findings.push(await strike(fault, { postgres, database, redis, gateway, relay, cluster }));
  }
  await answered(orders);
  await traffic.stop();

  say(`${traffic.answered.length} orders are answered`);
  gateway.isFlapping = false;
  const jobs = await JobStore.open(database, redis?.url);
  await fellToZero(async () => {
    const unfinished = await jobs.unfinished(
      ...ORDER_JOBS,
      { name: WORKFLOW },
      ...(hasDeploy ? DEPLOY_JOBS : []),
    );
    const unsent = await query(database, 'SELECT FROM failed_notifications');
    return unfinished + unsent.length + (await cluster.unsettledRows());
  }, patienceMillis);
  const stuck = await jobs.unfinished(...ORDER_JOBS);
  say('The work has ended');
  const ofDeploy = hasDeploy ? await rollOneBack(cluster, jobs, patienceMillis) : {};
  await cluster.stop();
  gateway.close();
  relay.close();

  const engine = redis ? 'BullMQ' : 'PostgreSQL';
  const { calls } = gateway;
  const records: Records = {
    engine,
    database,
    jobs,
    calls,
    traffic,
    instances: cluster.all,
    faults,
  };
  const audits: Partial<Audit>[] = [];
  for (const audit of [...AUDITS, ...findings]) {
    if (audit) audits.push(await audit(records));
  }
  await jobs.close();
  await redis?.crash();
  return sumOf([...audits, { figures: { stuck } }, ofDeploy]);
}

/** The removed method's jobs have held up no other. They must still be there for a rollback. */
async function rollOneBack(
  cluster: Cluster,
  jobs: JobStore,
  patienceMillis: number,
): Promise<Audit> {
  // Counted now, because the old release would run them.
  const stranded = await jobs.unfinished(...MOVED_JOBS);
  const orphaned = (): Promise<number> => jobs.unfinished({ name: REMOVED_METHOD });
  const count = await orphaned();
  if (count > 0) {
    cluster.release = 'old';
    await cluster.replace(cluster.current[0]!, 'SIGTERM');
    await fellToZero(orphaned, patienceMillis);
  }
  return { figures: { stranded }, evidence: { 'jobs that outlived their method': count } };
}
