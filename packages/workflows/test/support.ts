import { jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Async, currentTask, Recover, Retryable } from 'nestjs-async';
import { Durable, DurableJobs, DurableModule, enqueued } from 'nestjs-async/durable';
import { clearDurableJobs, runDurableJobs } from 'nestjs-async/testing';
import { currentWorkflow, Step, Workflow } from 'nestjs-async/workflows';
import { boot } from '@nestjs-async/test-support';

export class Refused extends Error {
  constructor(readonly code = 'no') {
    super('It was refused.');
  }
}

/** No decorator names it. */
export class Expired extends Refused {
  get advice() {
    return `Renew ${this.code}.`;
  }
}

export class Approved {
  constructor(readonly by = 'ann') {}
}

export class Rejected {}

/** Each step does what its test has put in `effect`, and by default returns its argument. */
@Injectable()
export class Steps {
  readonly log: string[] = [];
  readonly keys: string[] = [];
  effect: (value) => unknown = (value) => value;
  undoEffect: (value) => unknown = () => {};

  @Step()
  @Retryable({ maxAttempts: 3, backoff: '1m', noRetryFor: [Refused] })
  async echo(value?: unknown) {
    return this.#run('echo', value);
  }

  @Step()
  async other(value?: unknown) {
    return this.#run('other', value);
  }

  @Step({ undo: 'release' })
  @Retryable({ maxAttempts: 3, backoff: '1m', noRetryFor: [Refused] })
  async reserve(value?: unknown) {
    return this.#run('reserve', value);
  }

  @Retryable({ maxAttempts: 2, backoff: '1m' })
  async release(result: unknown, value: unknown) {
    this.log.push(`release ${String(result)} ${String(value)}`);
    await this.undoEffect(value);
  }

  @Async()
  async background() {
    this.log.push('background');
  }

  #run(name: string, value: unknown) {
    this.log.push(`${name} ${String(value)}`);
    this.keys.push(currentTask()?.id);
    return this.effect(value);
  }
}

@Injectable()
class Jobs {
  readonly log: unknown[] = [];
  effect: (value) => unknown = (value) => value;

  @Durable({ formerNames: ['Jobs.before'] })
  @Retryable({ maxAttempts: 1 })
  async work(value?: unknown) {
    this.log.push(value);
    return this.effect(value);
  }

  @Durable({ delay: '1h', dedupeKey: (key: string) => key })
  async later(key: string) {
    this.log.push(key);
    return key;
  }
}

/** A test plays a deploy by replacing `body`. */
@Injectable()
export class Flows {
  body: (flow, ...args) => Promise<unknown>;

  @Workflow({ tags: ['flow'] })
  run(...args: unknown[]) {
    return this.body(currentWorkflow(), ...args);
  }

  @Workflow({ dedupeKey: (key: string) => key })
  keyed(key: string, round = 1) {
    return this.body(currentWorkflow(), key, round);
  }
}

@Injectable()
export class RecoveredFlows {
  readonly recovered: unknown[] = [];
  body: (flow) => Promise<unknown>;

  @Workflow()
  run() {
    return this.body(currentWorkflow());
  }

  @Recover()
  async refused(error: unknown) {
    this.recovered.push(error);
  }
}

export async function bootWorkflows(
  options,
  { providers = [], keepsJobs = false, async = {} } = {},
) {
  const classes = [Approved, Rejected];
  const imports = [DurableModule.forRoot({ classes, workers: false, ...options })];
  const all = [Steps, Jobs, Flows, RecoveredFlows, ...providers];
  const booted = await boot({ imports, providers: all }, async);
  const { app, runtime } = booted;
  if (!keepsJobs) await clearDurableJobs(app);
  const [jobs, flows] = [app.get(DurableJobs), app.get(Flows)];
  const { engine } = runtime.offers.find('durable').workflows;

  /** Runs what is due. A dead letter is found in its record, so it does not fail this. */
  const run = async (advance?) => {
    const failures = booted.uncaught.length;
    await runDurableJobs(app, { advance, timeout: '50s' }).catch((error) => {
      if (booted.uncaught.length === failures || /timed out after 50000/.test(error.message))
        throw error;
    });
  };
  const start = async (body, ...args) => {
    flows.body = body;
    return (await enqueued(flows.run(...args))).id;
  };
  /** Starts a workflow, lets the time pass, and gives its record. */
  const finish = async (body, advance?) => {
    const id = await start(body);
    await run(advance);
    return jobs.get(id);
  };

  /** The writes for which `decide` answers are the last that their claim makes, as in a crash. */
  const crashAt = (decide: (write: number, entries) => 'before' | 'after' | undefined) => {
    const store = engine.workflows;
    const checkpoint = Object.getPrototypeOf(store).checkpoint.bind(store);
    let writes = 0;
    return jest.spyOn(store, 'checkpoint').mockImplementation(async (checkpoints) => {
      const crashes = checkpoints.map(({ entries }) => decide(++writes, entries));
      const kept = checkpoints.filter((_, index) => crashes[index] !== 'before');
      const ages = kept.length > 0 ? await checkpoint(kept) : [];
      return checkpoints.map((each, index) =>
        crashes[index] ? undefined : ages[kept.indexOf(each)],
      );
    });
  };
  const statesOf = async (id) =>
    (await jobs.steps(id)).map(({ name, state }) => `${name} ${state}`);

  const [steps, children] = [app.get(Steps), app.get(Jobs)];
  return { ...booted, jobs, flows, steps, children, engine, run, start, finish, crashAt, statesOf };
}

export type Open = (options?, extras?) => ReturnType<typeof bootWorkflows>;

export const fail = (error: unknown) => {
  throw error;
};

/** An `effect` that throws for one value. */
export const failingFor = (bad: unknown, error: () => unknown) => (value) =>
  value === bad ? fail(error()) : value;
