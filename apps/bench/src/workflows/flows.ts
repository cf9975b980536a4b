import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { Durable, DurableJobs, type JobFilter } from 'nestjs-async/durable';
import { currentWorkflow, Step, Workflow } from 'nestjs-async/workflows';
import { bootWith } from '../durable/application.js';
import { withScratchDatabase } from '../harness.js';

@Injectable()
class Work {
  /** Hears of each step and each job. */
  onWork = (): void => {};

  @Step()
  step(input: number): Promise<number> {
    this.onWork();
    return Promise.resolve(input + 1);
  }

  @Durable('bench')
  job(_id: number): Promise<void> {
    return Promise.resolve(this.onWork());
  }
}

@Injectable()
export class Flows {
  constructor(
    readonly work: Work,
    private readonly jobs: DurableJobs,
  ) {}

  @Workflow('bench')
  async steps(count: number): Promise<void> {
    for (let done = 0; done < count;) done = await this.work.step(done);
  }

  @Workflow('bench')
  async wait(id: number): Promise<void> {
    await this.work.step(id);
    await currentWorkflow().sleep('3d');
  }

  @Workflow('bench')
  async join(children: number): Promise<void> {
    await currentWorkflow().join(async () => {
      for (let id = 0; id < children; id++) await this.work.job(id);
    });
  }

  /** Resolves when `start` has led to that many steps or jobs, and nothing is due any more. */
  async run(count: number, start: () => Promise<unknown>, onTenth?: () => void): Promise<void> {
    let done = 0;
    const worked = new Promise<void>((resolve) => {
      this.work.onWork = () => {
        if (++done % Math.ceil(count / 10) === 0) onTenth?.();
        if (done === count) resolve();
      };
    });
    await Promise.all([start(), worked]);
    await this.#noneLeft({ state: ['waiting', 'running'] });
    await this.#noneLeft({ name: 'Flows.join', state: ['waiting', 'running', 'delayed'] });
  }

  async #noneLeft(filter: JobFilter): Promise<void> {
    while ((await this.jobs.count(filter)) > 0) await sleep(5);
  }
}

/** In an application and a database of their own. */
export function withFlows<Result>(measure: (flows: Flows) => Promise<Result>): Promise<Result> {
  return withScratchDatabase(async (database) => {
    const app = await bootWith([Work, Flows], { database });
    return measure(app.get(Flows)).finally(() => app.close());
  });
}
