import type { Audit } from './figures.js';
import { LONG_PAYMENT_MILLIS, type GatewayCall } from './gateway.js';
import type { Engine, Records } from './records.js';
import { LABELS_AT_ONCE } from './releases.js';

/** As the demo's webhooks declare them. */
const LIMITS = {
  PostgreSQL: { atOnce: 4, perSecond: 10, keyOf: ({ item }: GatewayCall) => item },
  BullMQ: { atOnce: 24, perSecond: 100, keyOf: () => 'all' },
} satisfies Record<Engine, object>;

/** What the gateway saw of when jobs ran: beside which others, how often, and in what order. */
export function auditTiming({ engine, calls, instances, faults }: Records): Audit {
  const jobCalls = calls.filter(({ jobId }) => jobId !== undefined);
  const byJob = groupsOf(jobCalls, ({ jobId }) => jobId);
  const hooks = calls.filter(({ kind }) => kind === 'webhook');
  const byOrder = groupsOf(hooks, ({ customer }) => customer);

  const { atOnce, perSecond, keyOf } = LIMITS[engine];
  const byKey = groupsOf(hooks, keyOf);
  const open = byKey.flatMap(openAtEachArrival);
  // A webhook that started before its process was frozen is sent after, when its token is stale.
  const wasFrozen = ({ sender, arrivedAt, endedAt }: GatewayCall): boolean =>
    instances[sender]!.wasFrozenBetween(arrivedAt, endedAt);
  const started = byKey.flatMap((ofKey) =>
    startsInEachSecond(ofKey.filter((it) => !wasFrozen(it))),
  );
  // Only the new release has this limit.
  const labels = openAtEachArrival(
    calls.filter(({ kind, sender }) => kind === 'label' && instances[sender]!.release === 'new'),
  );
  // The limits of the whole method are reached only by the backlog of an outage.
  const hasBacklog = engine === 'PostgreSQL' || faults.includes('full Redis');
  const hasDeploy = faults.includes('rolling deploy');
  const count = (values: number[], least: number): number =>
    values.filter((value) => value >= least).length;

  return {
    figures: {
      overlapped: byJob.filter((runs) => Math.max(...openAtEachArrival(runs)) > 1).length,
      ...(engine === 'PostgreSQL' && { disordered: byOrder.filter(isOutOfOrder).length }),
      crowded: count(open, atOnce + 1),
      // The promise is that no window has more than a tenth over, plus one.
      rushed: count(started, perSecond + perSecond / 10 + 2),
      ...(hasDeploy && { unlimited: count(labels, LABELS_AT_ONCE + 1) }),
    },
    evidence: {
      'jobs that ran more than once': byJob.filter((runs) => runs.length > 1).length,
      'jobs that outlasted their lease': jobCalls.filter(
        ({ arrivedAt, endedAt }) => endedAt - arrivedAt >= LONG_PAYMENT_MILLIS - 100,
      ).length,
      ...(hasBacklog && {
        'webhooks sent at a limit': count(open, atOnce) + count(started, perSecond),
      }),
      ...(hasDeploy && {
        'jobs at the limit that a deploy has added': count(labels, LABELS_AT_ONCE),
      }),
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
