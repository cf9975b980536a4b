import {
  HOUR,
  idsOf,
  failure,
  MINUTE,
  payload,
  attemptOf,
  type Process,
} from '@nestjs-async/test-support/engine-contract/store';
import fc from 'fast-check';
import {
  isFinished,
  JOB_STATES,
  kindOf,
  type Claim,
  type NewJob,
} from 'nestjs-async/internal/engine';

// Every duration is a multiple of ten minutes, so the real time that a run takes decides nothing.

const MODEL_QUEUES = ['mail', 'other', 'fleeting'];
const GROUPS = ['a', 'b'];
const concurrencyLimit = (name: string) => ({ name, max: 2, hasKey: false });
const rateLimit = (name: string) => ({ name, max: 1, per: 10 * MINUTE, hasKey: false });

/** One method with limits for each queue, because an engine may let several take turns. */
export const LIMITS = {
  mail: { concurrencyLimit: concurrencyLimit('mail') },
  other: { rateLimit: rateLimit('other') },
  fleeting: { concurrencyLimit: concurrencyLimit('fleeting'), rateLimit: rateLimit('fleeting') },
};
const limitKeysOf = (queue: string) => ({
  concurrency: LIMITS[queue].concurrencyLimit && `${queue}:`,
  rate: LIMITS[queue].rateLimit && `${queue}:`,
});

/** One engine's side of a run. Both sides take the same steps, so their lists stay alike. */
export interface Side {
  readonly workers: readonly Process[];
  /** Every id that a call has had, also those of duplicates. */
  readonly ids: string[];
  readonly workflows: string[];
  /** Those that their workers have not ended. Some have been lost to an eviction. */
  readonly claims: { worker: Process; claim: Claim }[];
}

/** What it gives must be the same on both sides. */
export interface Step {
  readonly label: string;
  take(side: Side): Promise<unknown>;
}

function step<Choice>(
  weight: number,
  name: string,
  choices: { [Key in keyof Choice]: fc.Arbitrary<Choice[Key]> },
  take: (side: Side, choice: Choice) => Promise<unknown>,
) {
  const arbitrary = fc.record(choices).map((choice): Step => ({
    label: `${name} ${JSON.stringify(choice).replaceAll('"', '')}`,
    take: (side) => take(side, choice as Choice),
  }));
  return { weight, arbitrary };
}

const oneOf = fc.constantFrom;
const index = fc.nat(5);
const queue = oneOf('mail', 'mail', 'mail', ...MODEL_QUEUES);
const delay = oneOf(0, 10 * MINUTE, 30 * MINUTE);
/** Counted from the end, so that steps are mostly about the jobs that are still alive. */
const pick = <Item>(items: readonly Item[], at: number) => items.at(-1 - (at % items.length));
const DEBOUNCE = { key: 'b', maxWait: 20 * MINUTE };
const OLD = { name: 'Mail.former', setup: 'old', queue: 'mail', call: payload('') };

const keys = oneOf<NewJob['keys']>(
  undefined,
  undefined,
  undefined,
  { dedupe: 'd' },
  { debounce: DEBOUNCE },
  { debounce: { key: 'c' } },
);

const call = fc.record({
  queue,
  keys,
  isLimited: fc.boolean(),
  delay: oneOf(undefined, undefined, 10 * MINUTE, 30 * MINUTE),
  priority: oneOf(0, 0, 1, -1),
  as: oneOf('job', 'job', 'workflow', 'child', 'child', 'chosen id', 'follow-up', 'old'),
  at: index,
});

function jobOf(side: Side, id: string, { as, at, isLimited, ...fields }): NewJob {
  // A key belongs to one method, and so to one queue.
  const queue = fields.keys ? 'mail' : fields.queue;
  const keys = { ...fields.keys, ...(isLimited && limitKeysOf(queue)) };
  const name = isLimited ? 'Mail.limited' : `Mail.m${at % 2}`;
  const job = {
    ...fields,
    id,
    queue,
    name,
    keys,
    call: payload(id),
    tags: [`t${at % 2}`],
    isAnnounced: true,
  };
  const parent = pick(side.workflows, at % 2);
  if (as === 'workflow')
    return { ...job, keys: { ...keys, debounce: undefined }, isWorkflow: true };
  if (as === 'chosen id')
    return { ...job, id: `chosen:${at % 2}`, isChosenId: true, keys: undefined };
  if (as === 'follow-up') return { ...job, caller: pick(side.claims, at)?.claim.id };
  if (as === 'old') return { ...job, ...OLD, call: job.call, keys: undefined };
  if (as !== 'child' || !parent) return job;
  return { ...job, parent: { id: parent, group: GROUPS[at % 3 ? 0 : 1] } };
}

const ADD = step(
  8,
  'add',
  { calls: fc.array(call, { minLength: 1, maxLength: 3 }) },
  async (side, { calls }) => {
    // The calls of one debounce key are calls of one method.
    const states = await side.workers[0].statesOf(side.workflows);
    const parents = side.workflows.filter((_, at) => states[at] && !isFinished(states[at]));
    const jobs = calls.map((call, place) =>
      jobOf(
        { ...side, workflows: parents },
        `job-${side.ids.length + place}`,
        call.keys?.debounce ? { ...call, at: 0, isLimited: call.keys.debounce.key === 'c' } : call,
      ),
    );
    const ids = await side.workers[0].engine.writer.add(jobs);
    side.ids.push(...jobs.map(({ id }) => id));
    side.workflows.push(...idsOf(jobs.filter((job, at) => job.isWorkflow && job.id === ids[at])));
    return ids;
  },
);

const STEPS = [
  ADD,

  step(
    12,
    'claim',
    { who: index, queue, limit: oneOf(1, 2, 4), slots: oneOf(0, 1, 4) },
    async (side, { who, queue, limit, slots }) => {
      const worker = pick(side.workers, who)!;
      const claims = await worker.claim(limit, queue, Math.min(slots, limit));
      // Within one answer, only priority and having a slot decide which job starts first.
      claims.sort(
        (a, b) =>
          b.priority - a.priority || +b.isStarted - +a.isStarted || a.id.localeCompare(b.id),
      );
      side.claims.push(...claims.map((claim) => ({ worker, claim })));
      return claims.map(
        ({ id, call, attempt, crashes, loneCrashes, isStarted, hasHistory = false }) => ({
          id,
          call,
          attempt,
          crashes,
          loneCrashes,
          isStarted,
          hasHistory,
        }),
      );
    },
  ),

  step(
    3,
    'run',
    { at: index, how: oneOf('start', 'save', 'checkpoint'), isAlone: fc.boolean() },
    async (side, { at, how, isAlone }) => {
      const { worker, claim } = pick(side.claims, at) ?? {};
      if (!worker || !claim) return;
      if (how === 'start') return worker.engine.worker.start([claim]);
      if (how === 'save' || !side.workflows.includes(claim.id)) {
        return worker.save(claim, { isAlone, progress: payload(`at ${at}`) });
      }
      const entries = [
        { key: `step#${at % 3}`, data: isAlone ? null : `${at}` },
        { key: 'last', data: `${at}` },
      ];
      return (await worker.engine.workflows.checkpoint([{ claim, entries }]))[0] !== undefined;
    },
  ),

  step(
    14,
    'settle',
    {
      at: index,
      type: oneOf('completed', 'completed', 'recovered', 'retry', 'dead', 'snooze', 'requeue'),
      delay,
      isRepeated: fc.boolean(),
    },
    async (side, { at, type, delay, isRepeated }) => {
      const held = pick(side.claims, at);
      if (!held) return;
      side.claims.splice(side.claims.indexOf(held), 1);
      const { worker, claim } = held;
      const [inbox] = side.workflows.includes(claim.id)
        ? await worker.engine.workflows.inboxes([{ id: claim.id, after: 0, groups: [] }])
        : [];
      const settle = () => {
        if (inbox && ['completed', 'snooze', 'retry'].includes(type)) {
          const until = delay === 0 ? undefined : inbox.age + delay;
          return worker.settle(claim, {
            type: 'suspend',
            reason: 'signal',
            until,
            seen: at === 0 ? 0 : inbox.version,
          });
        }
        if (type === 'completed')
          return worker.complete(claim, { result: payload(`result ${at}`) });
        if (type === 'recovered')
          return worker.complete(claim, { recovered: true, error: failure() });
        if (type === 'snooze')
          return worker.settle(claim, { type, delay }, { attempt: attemptOf(claim, 'postponed') });
        if (type === 'requeue') return worker.settle(claim, { type });
        return worker.fail(claim, type === 'dead' ? { type } : { type: 'retry', delay });
      };
      return [claim.id, await settle(), isRepeated && (await settle())];
    },
  ),

  step(2, 'evict', { who: index }, async ({ workers }, { who }) => {
    await pick(workers, who + 1)!.evict(pick(workers, who)!);
  }),

  step(
    7,
    'control',
    { action: oneOf('cancel', 'promote', 'retry', 'retry', 'delete'), at: fc.nat(9) },
    async (side, { action, at }) => {
      const { controls, reader } = side.workers[1].engine;
      const states = { promote: ['delayed'] as const, retry: ['dead'] as const }[action];
      const id = pick(
        states && at > 1 ? (await reader.listIds({ states }, { limit: 9 })).items : side.ids,
        at,
      );
      return id && [id, await controls[action]([id])];
    },
  ),

  step(2, 'signal', { at: index, dedupe: oneOf('x', 'y', 'z') }, async (side, { at, dedupe }) => {
    const id = pick(side.workflows, at);
    if (!id || (await side.workers[1].get(id))?.isExpired) return;
    return side.workers[1].engine.workflows.signal([id], { key: dedupe, dedupe });
  }),

  step(
    1,
    'pause',
    { queue, isPaused: oneOf(true, false, false) },
    ({ workers }, { queue, isPaused }) =>
      workers[1].engine.controls.controlQueue(queue, { isPaused }),
  ),

  step(
    1,
    'revise',
    { queue, to: oneOf('no keys', 'dedupe', 'limits') },
    async ({ workers }, { queue, to }) => {
      const { worker } = workers[0].engine;
      const ids = (await worker.jobsOf(kindOf(OLD), 99)).map(({ id }) => id).sort();
      const today = {
        'no keys': { queue, name: 'Mail.m0', setup: '' },
        dedupe: { queue: 'mail', name: 'Mail.m0', setup: '', keys: { dedupe: 'd' } },
        limits: { queue, name: 'Mail.limited', setup: '', keys: limitKeysOf(queue) },
      }[to];
      await worker.revise(
        kindOf(OLD),
        ids.map((id) => ({ id, ...today })),
      );
      return ids;
    },
  ),

  step(3, 'wait', { millis: oneOf(10 * MINUTE, 20 * MINUTE, HOUR) }, ({ workers }, { millis }) =>
    workers[0].skip(millis),
  ),
];

export const stepsOf = (seed: number, count: number) => [
  ...fc.sample(ADD.arbitrary, { seed, numRuns: 3, unbiased: true }),
  ...fc.sample(fc.oneof(...STEPS), { seed: -seed, numRuns: count, unbiased: true }),
];

/** All that an operator or a worker can see, but for times and the ids of workers. */
export async function viewOf({ workers, ids, workflows }: Side) {
  const { reader, worker, workflows: histories } = workers[0].engine;
  await worker.catchUp();
  const [found, listed, queues, heartbeats] = await Promise.all([
    reader.get(ids, { withCall: true }),
    reader.listIds({ states: JOB_STATES, tag: 't0' }, { limit: 999 }),
    reader.queues(),
    Promise.all(workers.map((each) => each.heartbeat())),
  ]);
  // When an expired job is removed is up to the engine.
  const kept = found.map((job) => (job?.isExpired ? undefined : job));
  const alive = workflows.filter((id) => kept[ids.indexOf(id)]);
  const inboxes = await histories.inboxes(alive.map((id) => ({ id, after: 0, groups: GROUPS })));
  const entries = await Promise.all(alive.map((id) => histories.entries(id)));

  const jobs = kept.map((job) => {
    if (!job) return undefined;
    const { id, queue, name, state, priority, tags, call, progress, result } = job;
    // PostgreSQL counts a token that was given back only at the next claim.
    const waitingFor = job.waitingFor === 'rate' ? 'worker' : job.waitingFor;
    const { attempt, error, recovered, parent, children } = job;
    const attempts = job.attempts.map((each) => `${each.attempt} ${each.outcome}`);
    return {
      id,
      queue,
      name,
      state,
      waitingFor,
      priority,
      tags,
      call,
      progress,
      result,
      attempt,
      attempts,
      error,
      recovered,
      parent,
      children,
    };
  });
  return {
    jobs: Object.fromEntries(ids.map((id, at) => [id, jobs[at]])),
    tagged: listed.items,
    queues: queues
      .filter(({ queue }) => MODEL_QUEUES.includes(queue))
      .map(({ queue, waiting, delayed, running, dead }) => ({
        queue,
        waiting,
        delayed,
        running,
        dead,
      })),
    claims: heartbeats.map(({ claims }) =>
      claims.map(({ id, isFinished = false }) => `${id} ${isFinished}`).sort(),
    ),
    workflows: alive.map((id, at) => ({
      id,
      entries: entries[at],
      signals: inboxes[at]?.signals.map(({ key }) => key),
      groups: inboxes[at]?.groups,
    })),
  };
}
