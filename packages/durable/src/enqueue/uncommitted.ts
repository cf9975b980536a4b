import {
  duplicateKeyOf,
  isControl,
  type Command,
  type JobAction,
} from 'nestjs-async/internal/engine';
import type { JobState, NewJob, ScheduleChange, StoredJob } from 'nestjs-async/internal/engine';
import type { Transaction } from 'nestjs-async/transactions';

/** What a filter looks at, and what decides the effect of an action. */
export type JobFacts = Pick<
  StoredJob,
  'id' | 'queue' | 'name' | 'state' | 'tags' | 'createdAt' | 'finishedAt' | 'error' | 'parent'
> &
  Pick<
    StoredJob,
    'keys' | 'waitingFor' | 'isStopping' | 'isWorkflow' | 'endsItself' | 'isCancelling'
  >;

/** A new job, or an action on one, or a signal to it. */
type JobEvent = JobFacts | JobAction | 'signal';

/** What a savepoint has added is forgotten when it is rolled back. */
class History<Event> {
  readonly #events = new Map<string, { scope: Transaction; event: Event }[]>();

  add(key: string, scope: Transaction, event: Event): void {
    const events = this.#events.get(key);
    if (events) events.push({ scope, event });
    else this.#events.set(key, [{ scope, event }]);
  }

  keys(): Iterable<string> {
    return this.#events.keys();
  }

  of(key: string): Event[] {
    const events = this.#events.get(key) ?? [];
    return events.filter(({ scope }) => scope.status !== 'rolled-back').map(({ event }) => event);
  }
}

/** What a transaction has asked for so far, so that a control can answer as if that had been done. */
export class Uncommitted {
  readonly #jobs = new History<JobEvent>();
  readonly #added = new WeakMap<NewJob, JobFacts>();
  readonly #schedules = new History<ScheduleChange>();

  constructor(private readonly keepsFinished: (queue: string) => boolean) {}

  add(scope: Transaction, commands: readonly Command[]): void {
    for (const command of commands) {
      if (!isControl(command)) {
        const facts = factsOf(command);
        this.#added.set(command, facts);
        this.#jobs.add(command.id, scope, facts);
      } else if (command.control === 'schedule') {
        this.#schedules.add(command.change.key, scope, command.change);
      } else {
        for (const id of command.ids) this.#jobs.add(id, scope, command.control);
      }
    }
  }

  /** @param stored the job that the store has under this id */
  job(id: string, stored: JobFacts | undefined): JobFacts | undefined {
    return this.#jobs.of(id).reduce((before: JobFacts | undefined, event) => {
      const job = after(before, event);
      const hasExpired =
        event === 'cancel' &&
        job?.state === 'cancelled' &&
        !job.isStopping &&
        !this.keepsFinished(job.queue);
      return hasExpired ? undefined : job;
    }, stored);
  }

  has(id: string): boolean {
    return this.#jobs.of(id).length > 0;
  }

  /** Whether the id is that of a call with a dedupe key, and no control has been given it yet. */
  mayBeDropped(id: string): boolean {
    const events = this.#jobs.of(id);
    const hasKey = (event: JobEvent): boolean => typeof event === 'object' && !!event.keys?.dedupe;
    return events.length > 0 && events.every(hasKey);
  }

  /** The ids that a filter may match only because of this transaction, in the order of their calls. */
  candidates(isMatch: (job: JobFacts) => boolean, states: readonly JobState[]): string[] {
    // A signal makes a suspended workflow due, and a cancel a dead one too.
    const wantsWoken = states.includes('waiting') && !states.includes('delayed');
    const mayMatch = (event: JobEvent): boolean => {
      if (typeof event === 'object') return isMatch(event);
      if (event === 'cancel') return states.includes('waiting') || states.includes('cancelled');
      return event !== 'signal' || wantsWoken;
    };
    return [...this.#jobs.keys()].filter((id) => {
      const events = this.#jobs.of(id);
      // Not only the last counts, since a call with an id that is in use changes nothing.
      return events.slice(events.lastIndexOf('delete') + 1).some(mayMatch);
    });
  }

  /**
   * Whether the transaction cancels or deletes the job of this call. Only what follows the call counts,
   * since a chosen id can be used again.
   */
  isTakenBack(call: NewJob): boolean {
    const events = this.#jobs.of(call.id);
    const since = events.slice(events.indexOf(this.#added.get(call)!));
    return since.includes('cancel') || since.includes('delete');
  }

  /**
   * The jobs that it leaves unfinished: the dedupe or debounce keys of its own, and the ids of those
   * that it may have brought back from the dead letters.
   */
  unfinished(): { keys: Set<string>; touched: string[] } {
    const [keys, touched] = [new Set<string>(), [] as string[]];
    for (const id of this.#jobs.keys()) {
      const last = this.#jobs.of(id).findLast((event) => event !== 'promote' && event !== 'signal');
      if (last === 'retry' || last === 'cancel') touched.push(id);
      const key = typeof last === 'object' ? duplicateKeyOf(last) : undefined;
      if (key !== undefined) keys.add(key);
    }
    return { keys, touched };
  }

  scheduleKeys(): Iterable<string> {
    return this.#schedules.keys();
  }

  scheduleChanges(key: string): ScheduleChange[] {
    return this.#schedules.of(key);
  }
}

function factsOf(job: NewJob): JobFacts {
  const { id, queue, name, tags = [], delay = 0, runAt = 0, parent, isWorkflow, keys } = job;
  const createdAt = Date.now();
  const state = delay > 0 || runAt > createdAt ? 'delayed' : 'waiting';
  return { id, queue, name, state, tags, createdAt, parent: parent?.id, isWorkflow, keys };
}

/** An action is recorded only for a job that it changes. */
function after(job: JobFacts | undefined, event: JobEvent): JobFacts | undefined {
  if (typeof event === 'object') return job ?? event;
  if (!job || event === 'delete') return undefined;
  // It wakes a suspended workflow, and does not end a delay.
  if (event === 'signal')
    return job.state === 'delayed' && job.waitingFor ? { ...job, state: 'waiting' } : job;
  if (event !== 'cancel') return { ...job, state: 'waiting', finishedAt: undefined };
  const isRunning = job.state === 'running';
  if (job.endsItself)
    return {
      ...job,
      state: isRunning ? 'running' : 'waiting',
      finishedAt: undefined,
      isCancelling: true,
    };
  return { ...job, state: 'cancelled', finishedAt: Date.now(), isStopping: isRunning };
}
