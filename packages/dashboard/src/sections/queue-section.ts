import type { DeadLetterGroup, DurableJobs, MethodOutcomes } from 'nestjs-async/durable';
import type { QueueStats, WaitReason } from 'nestjs-async/durable';
import { endsWithin } from 'nestjs-async/internal';
import type { SharedReads } from '../shared-reads.js';
import { unlessMisnamed } from './job-search.js';
import { sliceOf, type Section } from './section.js';
import { liveWorkers } from './worker-section.js';

/** Counting a very large backlog can take longer, and that is no outage. */
const COUNT_MILLIS = 1_000;

/** A busy method is judged by the short time, so that its warning comes and goes quickly. */
const MINUTES = { short: 1, long: 15 };

/** Fewer attempts than this say little about a method. */
const MIN_ATTEMPTS = 5;

/** How many waiting jobs are asked which limit holds them. */
const LIMIT_SAMPLE = 20;

/** `deadLetterGroups` gives no more than this. */
const MAX_GROUPS = 200;

const LIMITS: WaitReason[] = ['rate', 'concurrency', 'order'];

interface MethodRef {
  readonly queue: string;
  readonly name: string;
}

interface MethodAttempts extends MethodRef {
  readonly attempts: number;
  readonly failed: number;
}

const isSameMethod = (one: MethodRef, other: MethodRef): boolean =>
  one.queue === other.queue && one.name === other.name;

const totalOf = (groups: DeadLetterGroup[]): number =>
  groups.reduce((sum, { count }) => sum + count, 0);

function attemptsOf({ queue, name, completed, ...rest }: MethodOutcomes): MethodAttempts {
  const failed = rest.retried + rest.recovered + rest.dead;
  return { queue, name, failed, attempts: failed + completed };
}

/** The methods most of whose recent attempts have failed. */
function failingOf(short: MethodOutcomes[], long: MethodOutcomes[]): MethodAttempts[] {
  const latest = short.map(attemptsOf);
  return long
    .map(
      (method) =>
        latest.find((each) => isSameMethod(each, method) && each.attempts >= MIN_ATTEMPTS) ??
        attemptsOf(method),
    )
    .filter(({ failed, attempts }) => attempts >= MIN_ATTEMPTS && failed > attempts / 2);
}

/** The durable queues of the whole cluster, what fails in them, and their dead letters. */
export function queueSection(jobs: DurableJobs, reads: SharedReads): Section {
  let queues: object[] | undefined;
  let methods: object | undefined;

  const readGroups = (): Promise<{ answer: DeadLetterGroup[]; readAt: number }> =>
    reads.scan('groups', () => jobs.deadLetterGroups());

  /** The counts say that a limit holds jobs, and only the jobs say which. */
  async function limitsOf({ queue, backlog }: QueueStats): Promise<WaitReason[]> {
    if (backlog.limit === 0) return [];
    const { answer } = await reads.scan(`limits ${queue}`, async () => {
      const { items } = await jobs.list({ queue, state: 'waiting', limit: LIMIT_SAMPLE });
      return LIMITS.filter((limit) => items.some(({ waitingFor }) => waitingFor === limit));
    });
    return answer;
  }

  async function countQueues(): Promise<void> {
    // The engine itself reuses the counts of a very large backlog.
    const [stats, workers] = await Promise.all([jobs.queueStats(), liveWorkers(jobs, reads)]);
    queues = await Promise.all(
      stats.map(async (each) => ({
        ...each,
        limits: await limitsOf(each),
        workers: workers.filter((worker) => worker.queues.includes(each.queue)).length,
      })),
    );
  }

  /** Only a stored job can tell, since this process may not have the method. */
  async function isWorkflow({ queue, name }: MethodRef): Promise<boolean> {
    const { answer } = await reads.scan(`workflow ${queue} ${name}`, () =>
      unlessMisnamed(jobs.list({ queue, name, limit: 1 })),
    );
    return answer?.items[0]?.isWorkflow === true;
  }

  /** A job's `@Recover` follows a failure. A workflow's follows a refusal, which is a normal end. */
  async function findFailing(
    short: MethodOutcomes[],
    long: MethodOutcomes[],
  ): Promise<MethodAttempts[]> {
    const suspects = failingOf(short, long);
    const workflows: MethodRef[] = [];
    for (const method of long) {
      const isInDoubt = method.recovered > 0 && suspects.some((each) => isSameMethod(each, method));
      if (isInDoubt && (await isWorkflow(method))) workflows.push(method);
    }
    const withoutRefusals = (method: MethodOutcomes): MethodOutcomes =>
      workflows.some((each) => isSameMethod(each, method))
        ? { ...method, completed: method.completed + method.recovered, recovered: 0 }
        : method;
    return failingOf(short.map(withoutRefusals), long.map(withoutRefusals));
  }

  async function judgeMethods(): Promise<void> {
    const [short, long] = await Promise.all([
      jobs.outcomes({ minutes: MINUTES.short }),
      jobs.outcomes({ minutes: MINUTES.long }),
    ]);
    const dying = long.filter(({ dead }) => dead > 0);
    const groups = dying.length > 0 ? (await readGroups()).answer : [];
    const newlyDead = dying.flatMap(({ queue, name, dead }) => {
      // Those that were retried or deleted need no warning.
      const kept = totalOf(groups.filter((group) => isSameMethod(group, { queue, name })));
      return kept > 0 ? { queue, name, count: Math.min(dead, kept), minutes: MINUTES.long } : [];
    });
    methods = { failing: await findFailing(short, long), newlyDead };
  }

  async function readStatus(): Promise<object> {
    const health = await reads.get('health', () => jobs.health());
    if (health.isReachable) {
      const counting = [reads.get('queues', countQueues), reads.get('methods', judgeMethods)];
      await endsWithin(COUNT_MILLIS, Promise.all(counting));
    }
    const { error, stalledQueues, outboxBacklog } = health;
    return { error, stalledQueues, outboxBacklog, queues, ...methods };
  }

  return {
    status: { key: 'durable', store: 'job store', read: readStatus },
    views: {
      async 'dead-letter-groups'(query) {
        const { answer, readAt } = await readGroups();
        const page = sliceOf(answer, query, (group) => ({
          id: JSON.stringify([group.queue, group.name, group.error]),
          ...group,
        }));
        const members =
          answer.length < MAX_GROUPS
            ? totalOf(answer)
            : (await reads.scan('dead', () => jobs.count({ state: 'dead' }))).answer;
        return { ...page, members, readAt };
      },
    },
    actions: {
      'pause-queue': (query) => jobs.pause(query.text('queue')),
      'resume-queue': (query) => jobs.resume(query.text('queue')),
      'set-concurrency': (query) =>
        jobs.setConcurrency(query.text('queue'), query.optional('concurrency') ?? null),
    },
  };
}
