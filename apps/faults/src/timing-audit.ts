import type { Audit } from './figures.js';
import { LONG_PAYMENT_MILLIS, type GatewayCall } from './gateway.js';
import type { Instance } from './instance.js';

/** As the demo's webhooks declare them. */
const LIMITS = {
  'pg-boss': { atOnce: 4, perSecond: 10, keyOf: ({ item }: GatewayCall) => item },
  BullMQ: { atOnce: 24, perSecond: 100, keyOf: () => 'all' },
};

export type Engine = keyof typeof LIMITS;

/** What the gateway saw of when jobs ran: beside which others, how often, and in what order. */
export function auditTiming(
  engine: Engine,
  allCalls: readonly GatewayCall[],
  instances: readonly Instance[],
): Audit {
  // A process that is frozen for longer than its lease loses its jobs, and cannot know that.
  const calls = allCalls.filter(
    ({ sender, arrivedAt, endedAt }) => !instances[sender]!.wasFrozenBetween(arrivedAt, endedAt),
  );
  const jobCalls = calls.filter(({ jobId }) => jobId !== undefined);
  const byJob = groupsOf(jobCalls, ({ jobId }) => jobId);
  const hooks = calls.filter(({ kind }) => kind === 'webhook');
  const byOrder = groupsOf(hooks, ({ customer }) => customer);

  const { atOnce, perSecond, keyOf } = LIMITS[engine];
  const byKey = groupsOf(hooks, keyOf);
  const open = byKey.flatMap(openAtEachArrival);
  const started = byKey.flatMap(startsInEachSecond);
  const count = (values: number[], least: number): number =>
    values.filter((value) => value >= least).length;

  return {
    figures: {
      overlapped: byJob.filter((runs) => Math.max(...openAtEachArrival(runs)) > 1).length,
      ...(engine === 'pg-boss' && { disordered: byOrder.filter(isOutOfOrder).length }),
      crowded: count(open, atOnce + 1),
      // The promise is that no window has more than a tenth over, plus one.
      rushed: count(started, perSecond + perSecond / 10 + 2),
    },
    evidence: {
      'jobs that ran more than once': byJob.filter((runs) => runs.length > 1).length,
      'jobs that outlasted their lease': jobCalls.filter(
        ({ arrivedAt, endedAt }) => endedAt - arrivedAt >= LONG_PAYMENT_MILLIS - 100,
      ).length,
      'webhooks sent at a limit': count(open, atOnce) + count(started, perSecond),
    },
  };
}

function groupsOf(
  calls: readonly GatewayCall[],
  keyOf: (call: GatewayCall) => unknown,
): GatewayCall[][] {
  const groups = new Map<unknown, GatewayCall[]>();
  for (const call of calls) {
    const group = groups.get(keyOf(call)) ?? [];
    groups.set(keyOf(call), group);
    group.push(call);
  }
  return [...groups.values()];
}

/** For each call, how many were open when it arrived, with itself. */
function openAtEachArrival(calls: readonly GatewayCall[]): number[] {
  let open: GatewayCall[] = [];
  return calls.map((call) => {
    open = open.filter(({ endedAt }) => endedAt > call.arrivedAt);
    return open.push(call);
  });
}

/** For each webhook, how many were sent in the second up to it. The senders share one clock. */
function startsInEachSecond(hooks: readonly GatewayCall[]): number[] {
  const times = hooks.map(({ sentAt }) => Date.parse(sentAt!)).sort((left, right) => left - right);
  let first = 0;
  return times.map((time, index) => {
    while (times[first]! <= time - 1_000) first++;
    return index - first + 1;
  });
}

/** `order.charged` may start only when every attempt at `order.placed` is over. */
function isOutOfOrder(hooks: readonly GatewayCall[]): boolean {
  const charged = hooks.find(({ event }) => event === 'order.charged')?.arrivedAt ?? Infinity;
  return hooks.some(({ event, endedAt }) => event === 'order.placed' && endedAt > charged);
}
