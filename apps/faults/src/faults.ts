import { setTimeout as sleep } from 'node:timers/promises';
import type { Cluster } from './cluster.js';
import type { Audit } from './figures.js';
import type { Gateway, GatewayCall } from './gateway.js';
import type { Instance } from './instance.js';
import { JobStore, REDIS_PREFIX, UNFINISHED } from './job-store.js';
import type { PostgresServer } from './postgres-server.js';
import type { Records } from './records.js';
import { RedisCluster } from './redis-cluster.js';
import type { RedisServer } from './redis-server.js';
import type { Relay } from './relay.js';
import { cameTrue, fellToZero, say, waitFor, waitForZero } from './support.js';

/** What a fault can strike. */
export interface Targets {
  readonly postgres: PostgresServer;
  /** Its URL, past the relay. */
  readonly database: string;
  readonly redis: RedisServer | RedisCluster | undefined;
  readonly gateway: Gateway;
  readonly relay: Relay;
  readonly cluster: Cluster;
}

/** What a fault adds to the figures, once the run is over. */
export type Findings = (records: Records) => Partial<Audit> | Promise<Partial<Audit>>;

interface FaultPlan {
  /** The gateway keeps such calls waiting, so that the fault finds them under way. */
  readonly holds?: GatewayCall['kind'];
  /** The victim is in the middle of a batch job. It leaves the cluster whole again. */
  strike(targets: Targets, victim: Instance): Promise<Findings | void>;
}

/** Longer than a worker's lease, and than that of a batch job. */
const FREEZE_MILLIS = 12_000;
const FATAL_MILLIS = 8_000;
/**
 * A killed worker's jobs are due again within 5 s. They may then wait for a slot, and for the CPU that
 * its successor boots with. The lease would free them after 9 s at the earliest.
 */
const RECOVERY_MILLIS = 8_500;

const PLANS = {
  SIGTERM: { strike: ({ cluster }, victim) => cluster.replace(victim, 'SIGTERM') },

  'SIGTERM, too slow': {
    holds: 'notify',
    strike: ({ cluster, gateway }, victim) =>
      cluster.replace(victim, 'SIGTERM', () => (gateway.holds = undefined)),
  },

  SIGKILL: {
    holds: 'pay',
    async strike({ cluster, gateway }, victim) {
      const cut = gateway.openCalls('pay').filter(({ sender }) => sender === victim.number);
      const killedAt = performance.now();
      await cluster.replace(victim, 'SIGKILL', () => (gateway.holds = undefined));
      const waits = (): number[] =>
        cut.map(({ jobId }) => {
          const next = gateway.calls.find(
            (call) =>
              call.jobId === jobId && call.sender !== victim.number && call.arrivedAt > killedAt,
          );
          return (next?.arrivedAt ?? Infinity) - killedAt;
        });
      // The next fault could be an outage, after which no worker is taken for dead for a while.
      await cameTrue(() => waits().every(Number.isFinite), RECOVERY_MILLIS);
      say(`A killed worker's jobs ran again within ${Math.round(Math.max(...waits()))} ms`);
      return () => ({
        figures: { slow: waits().filter((millis) => millis > RECOVERY_MILLIS).length },
        evidence: { 'payments cut off by a kill': cut.length },
      });
    },
  },

  SIGSTOP: { holds: 'pay', strike: freeze },

  'SIGSTOP between chunks': {
    holds: 'pay',
    strike: (targets, victim) =>
      targets.cluster.stopBetweenChunks(victim).then(() => freeze(targets, victim)),
  },

  'PostgreSQL restart': { strike: ({ postgres }) => restart(postgres, 2_000) },

  'silent connections': {
    async strike({ relay }) {
      const { silenced, hung } = await relay.silenceAtRandom();
      return () => ({ figures: { hung }, evidence: { 'connections silenced': silenced } });
    },
  },

  'FATAL errors': {
    async strike({ relay }) {
      const from = performance.now();
      const { statements, logins } = await relay.failAtRandom(FATAL_MILLIS);
      const to = performance.now();
      return async ({ calls, jobs }) => {
        // A webhook needs the database only for its outcome, so nothing else makes it run again.
        const hooks = calls.filter(({ kind }) => kind === 'webhook');
        const lastOfJob = new Map(hooks.map((call) => [call.jobId, call]));
        const repeated = hooks.filter(
          (call) =>
            call.isDelivered &&
            call.endedAt > from &&
            call.endedAt < to &&
            lastOfJob.get(call.jobId) !== call,
        );
        return {
          figures: { decided: repeated.length + (await jobs.count({ state: 'dead' })) },
          evidence: { 'statements that got a FATAL error': statements, 'logins refused': logins },
        };
      };
    },
  },

  'rolling deploy': {
    async strike({ cluster, gateway }) {
      // Labels pile up at their new limit, with those that the old release has stored among them.
      gateway.holds = ({ kind, sender }) =>
        kind === 'label' && cluster.all[sender]!.release === 'new';
      cluster.release = 'new';
      for (const instance of [...cluster.current]) await cluster.replace(instance, 'SIGTERM');
    },
  },

  'Redis restart': { strike: ({ redis }) => restart(shardOfJobs(redis), 2_000) },

  'full Redis': {
    holds: 'pay',
    async strike({ redis, database, gateway, cluster }, victim) {
      const jobs = await JobStore.open(database, redis!.url);
      const payments = (): Promise<number> =>
        jobs.count({ name: 'Payments.charge', state: UNFINISHED });
      await waitFor('a backlog of payments', async () => (await payments()) >= 100);
      const audit = await shardOfJobs(redis).whileFull(`${REDIS_PREFIX}ballast`, async () => {
        gateway.holds = undefined;
        // The successor has to boot on it.
        await cluster.replace(victim, 'SIGTERM');
        const waiting = (): Promise<number> =>
          jobs.count({ name: 'Payments.charge', state: 'waiting' });
        const isDrained = await fellToZero(waiting, 10_000);
        return {
          figures: { undrained: isDrained ? 0 : await waiting() },
          evidence: { 'jobs that a full Redis kept in the outbox': await jobs.backlog() },
        };
      });
      await jobs.close();
      return () => audit;
    },
  },

  reshard: {
    async strike({ redis }) {
      const { hasFinished, keys } = await clusterOf(redis).reshard();
      return () => ({
        figures: { unmoved: hasFinished ? 0 : 1 },
        evidence: { 'keys that a reshard moved': keys },
      });
    },
  },

  'another shard down': {
    async strike({ redis }) {
      await restart(clusterOf(redis).bystander, 4_000);
      await clusterOf(redis).agreed();
    },
  },
} satisfies Record<string, FaultPlan>;

export type Fault = keyof typeof PLANS;
export const FAULTS = Object.keys(PLANS) as Fault[];

export async function strike(fault: Fault, targets: Targets): Promise<Findings | void> {
  const { cluster, gateway } = targets;
  const plan: FaultPlan = PLANS[fault];
  const { holds } = plan;
  await waitForZero('the settlement', () => cluster.unsettledRows());
  gateway.holds = ({ kind }) => kind === holds;
  if (holds) {
    const isBusy = ({ number }: Instance): boolean =>
      gateway.openCalls(holds).some(({ sender }) => sender === number);
    await waitFor(`each instance to make a '${holds}' call`, () => cluster.current.every(isBusy));
  }
  const victim = await cluster.beginSettlement();
  say(fault);
  const findings = await plan.strike(targets, victim);
  gateway.holds = undefined;
  return findings;
}

/** Its payments stay open, so another worker that took one over would be seen beside it. */
function freeze({ gateway }: Targets, victim: Instance): Promise<void> {
  gateway.holds = ({ kind, sender }) => kind === 'pay' && sender === victim.number;
  return victim.freeze(FREEZE_MILLIS);
}

async function restart(server: PostgresServer | RedisServer, millis: number): Promise<void> {
  await server.crash();
  await sleep(millis);
  await server.resume();
}

function shardOfJobs(redis: Targets['redis']): RedisServer {
  if (!redis) throw new Error('This fault needs a scenario on Redis.');
  return redis instanceof RedisCluster ? redis.owner : redis;
}

function clusterOf(redis: Targets['redis']): RedisCluster {
  if (redis instanceof RedisCluster) return redis;
  throw new Error('This fault needs a scenario on a Redis Cluster.');
}
