import { randomUUID } from 'node:crypto';
import { afterEach, beforeEach, expect } from '@jest/globals';
import type {
  Claim,
  EngineContext,
  JobEngine,
  NewJob,
  Outcome,
  QueueControls,
  Settlement,
  StoredAttempt,
  Watcher,
} from 'nestjs-async/internal/engine';

export interface EngineUnderTest {
  /** A further call gives another process's engine on the same store. */
  open(context: EngineContext): Promise<JobEngine>;
  /** Empties the store. It is called before each test, while no engine is open. */
  reset(): Promise<unknown>;
  readonly hasKeyedLimits: boolean;
}

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
const KEEP_FINISHED: Record<string, number> = { mail: HOUR, other: HOUR, brief: 300, fleeting: 0 };
const QUEUES = Object.keys(KEEP_FINISHED);

export const payload = (text: string) => ({ payload: JSON.stringify([text]) });
export const failure = (name = 'Error') => ({ name, message: `A ${name} happened` });
export const idsOf = (items: readonly { id: string }[]) => items.map(({ id }) => id);

export function newJob(fields: Partial<NewJob> = {}): NewJob {
  return { id: randomUUID(), queue: 'mail', name: 'Mail.send', call: payload('hi'), ...fields };
}

export function attemptOf(claim: Claim, outcome: StoredAttempt['outcome']): StoredAttempt {
  return { attempt: claim.attempt, outcome, startedAt: Date.now(), finishedAt: Date.now() };
}

/** A watcher that writes down what it is told. It cannot run the method or the class `Unknown`. */
class RecordingWatcher implements Watcher {
  served = [...QUEUES];
  knowsAll = false;
  readonly woken: string[] = [];
  readonly unknown: string[] = [];
  readonly controls = new Map<string, QueueControls>();
  schedulesDue = 0;

  queues = () => this.served;
  canRun = (name: string, classes: readonly string[]) =>
    this.knowsAll || !(name.startsWith('Unknown') || classes.includes('class Unknown'));
  onJobs = (queue: string) => void this.woken.push(queue);
  onUnknownJobs = (queue: string, name: string) => void this.unknown.push(`${queue} ${name}`);
  onControls = (queue: string, controls: QueueControls) => void this.controls.set(queue, controls);
  onCancelled = () => {};
  onSchedulesDue = () => void this.schedulesDue++;
}

/** One process: its engine, and the steps that a worker takes with it. */
export class Process {
  readonly watcher = new RecordingWatcher();
  #stopping: Promise<void> | undefined;

  constructor(readonly engine: JobEngine) {}

  /** Stores the jobs in one call, and gives the ids that do their work. */
  add(...jobs: Partial<NewJob>[]) {
    return this.engine.add(jobs.map(newJob));
  }

  async get(id: string) {
    return (await this.engine.get([id]))[0];
  }

  async stateOf(id: string) {
    return (await this.get(id))?.state;
  }

  async claim(limit = 100, queue = 'mail') {
    await this.engine.catchUp();
    return this.engine.claim(queue, limit);
  }

  /** Claims the next job and starts it. */
  async start(queue = 'mail') {
    const claims = await this.claim(1, queue);
    expect(await this.engine.start(claims)).toEqual([true]);
    return claims[0];
  }

  async settle(claim: Claim, outcome: Outcome, rest: Partial<Settlement> = {}) {
    return (await this.engine.settle([{ claim, outcome, ...rest }]))[0];
  }

  complete(claim: Claim, rest: Partial<Settlement> = {}) {
    const attempt = attemptOf(claim, 'completed');
    return this.settle(claim, { type: 'completed' }, { attempt, ...rest });
  }

  fail(claim: Claim, outcome: Outcome = { type: 'dead' }, error = failure()) {
    const attempt = { ...attemptOf(claim, 'failed'), error };
    return this.settle(claim, outcome, { attempt, error });
  }

  /** Stores a job and lets it fail for good. No other job of its queue may be due. */
  async addDead(job: Partial<NewJob> = {}, error = failure()) {
    const [id] = await this.add(job);
    await this.fail(await this.start(job.queue), { type: 'dead' }, error);
    return id;
  }

  /** Lets all of `duration` pass, whatever becomes due on the way. */
  async skip(duration: number) {
    for (let left = duration; left > 0;) {
      const passed = await this.engine.fastForward(left);
      if (passed === 0) throw new Error('A due job or schedule keeps time from passing');
      left -= passed;
    }
  }

  async statsOf(queue = 'mail') {
    return (await this.engine.queues()).find((stats) => stats.queue === queue)!;
  }

  stop() {
    return (this.#stopping ??= this.engine.unwatch().then(() => this.engine.close()));
  }
}

export interface Store {
  /** A process that is open and watching when each test begins. */
  readonly main: Process;
  /** Opens another. It watches, unless `watches` is false. */
  join(options?: { watches?: boolean; knowsAll?: boolean }): Promise<Process>;
}

export function useStore(subject: EngineUnderTest): Store {
  let processes: Process[] = [];
  let troubles: unknown[] = [];

  const join: Store['join'] = async ({ watches = true, knowsAll = false } = {}) => {
    const engine = await subject.open({
      keepFinished: (queue) => KEEP_FINISHED[queue] ?? HOUR,
      onTrouble: (error) => troubles.push(error),
      onStuckJob: (_job, error) => troubles.push(error),
    });
    const joined = new Process(engine);
    processes.push(joined);
    joined.watcher.knowsAll = knowsAll;
    await engine.declare(QUEUES, [
      { owner: 'Mail.send', name: 'Mail.send', queue: 'mail', hasOrderKey: false },
    ]);
    if (watches) await engine.watch(joined.watcher);
    return joined;
  };

  beforeEach(async () => {
    processes = [];
    troubles = [];
    await subject.reset();
    await join();
  });
  afterEach(async () => {
    await Promise.all(processes.map((each) => each.stop()));
    expect(troubles).toEqual([]);
  });

  return {
    get main() {
      return processes[0];
    },
    join,
  };
}
