import type { PreparedJob, WorkflowCall, WorkflowHost } from 'nestjs-async/internal/durable';
import { isFinished, type StoredJob } from 'nestjs-async/internal/engine';
import { WorkflowUsageError } from './errors.js';

/** Throws for a job that could never start as a child. */
export type ChildCheck = (child: PreparedJob) => void;

/** Finds the children that could never end, because they need a workflow that waits for them. */
export class Ancestry {
  constructor(
    private readonly host: WorkflowHost,
    private readonly workflow: WorkflowCall,
  ) {}

  /** A workflow keeps its order key and its debounce key while it waits. */
  async keyCheck(): Promise<ChildCheck> {
    const holders = new Map<string | undefined, StoredJob>();
    for (const job of await this.host.persistently(() => this.#waitingJobs())) {
      for (const key of [job.keys?.order, job.keys?.debounce?.key]) if (key) holders.set(key, job);
    }
    return ({ job: { keys }, method }) => {
      const holder = holders.get(keys?.order) ?? holders.get(keys?.debounce?.key);
      if (!holder) return;
      throw new WorkflowUsageError(
        `${holder.name} waits for ${method.target.name}, which has the same ` +
          `${holders.has(keys?.order) ? 'order' : 'debounce'} key and so cannot start until the ` +
          'workflow has ended. Give the child another key, or do not wait for it.',
      );
    };
  }

  /**
   * A call that is a duplicate makes an older job the child, which may be waiting for this workflow.
   * Ask after the call is stored: of two that close a circle together, one then sees the other.
   */
  async refuseCircle(): Promise<void> {
    if (!(await this.host.persistently(() => this.isInCircle()))) return;
    throw new WorkflowUsageError(
      `${this.workflow.method.target.name} waits for a workflow that is waiting for it: a child's ` +
        'dedupe key or id belongs to that one. Give the child another, or do not wait for it.',
    );
  }

  async isInCircle(): Promise<boolean> {
    return (await this.#ancestors()).has(this.workflow.id);
  }

  /** Those that would wait for a new child, and may have keys. */
  async #waitingJobs(): Promise<StoredJob[]> {
    const { id, method } = this.workflow;
    const ids = await this.#ancestors();
    if (method.orderKey ?? method.debounce) ids.add(id);
    const jobs = ids.size > 0 ? await this.host.engine.reader.get([...ids]) : [];
    return jobs.filter((job): job is StoredJob => !!job && !isFinished(job.state));
  }

  /** The workflows that wait for this one, directly or through others. */
  async #ancestors(): Promise<Set<string>> {
    const found = new Set<string>();
    let generation = [this.workflow.id];
    while (generation.length > 0) {
      const parents = await this.host.engine.workflows.parentsOf(generation);
      generation = parents.filter((id) => !found.has(id) && found.add(id));
    }
    return found;
  }
}
