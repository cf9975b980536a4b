import { divertCalls, MAX_BATCH_ITEMS } from 'nestjs-async/internal';
import { keyOf, type History, type PreparedJob } from 'nestjs-async/internal/durable';
import type { WorkflowCall, WorkflowHost } from 'nestjs-async/internal/durable';
import { UNFINISHED, type ChildCounts, type StoredJobFilter } from 'nestjs-async/internal/engine';
import { Ancestry } from './ancestry.js';
import { JoinCalls, linkFor } from './join-calls.js';
import type { Journal } from './journal.js';
import { hashOf } from './operations.js';

export const hasEnded = ({ total, completed, recovered, dead, cancelled }: ChildCounts): boolean =>
  completed + recovered + dead + cancelled >= total;

/** The jobs that one workflow stores. Each has an id that it gets again if its operation is repeated. */
export class Children {
  readonly #ancestry: Ancestry;

  constructor(
    private readonly host: WorkflowHost,
    private readonly workflow: WorkflowCall,
    private readonly journal: Journal,
  ) {
    this.#ancestry = new Ancestry(host, workflow);
  }

  get #history(): History {
    return this.journal.history;
  }

  groupOf(name: string): string {
    return keyOf(this.#history.requests.get(name)!.request);
  }

  /** For a call in the body. It gives the id of the job that does the work. */
  async store(name: string, prepared: PreparedJob, isChild: boolean): Promise<string> {
    const { keys, isChosenId } = prepared.job;
    if (isChild && (keys?.order ?? keys?.debounce)) (await this.#ancestry.keyCheck())(prepared);
    const id = isChosenId ? prepared.job.id : this.#prefixOf(name);
    const link = { id: this.workflow.id, group: this.groupOf(name), wantsOutcome: true };
    const parent = isChild ? linkFor(prepared, link) : undefined;
    const jobId = await this.host.persistently(() => prepared.store({ id, parent }));
    if (isChild && (isChosenId || jobId !== id)) await this.#ancestry.refuseCircle();
    return jobId;
  }

  /** Runs the callback of a join, and resolves when all its jobs are stored. */
  async fill(name: string, addJobs: () => unknown): Promise<void> {
    const link = { id: this.workflow.id, group: this.groupOf(name) };
    const check = await this.#ancestry.keyCheck();
    const calls = new JoinCalls(this.host, this.#prefixOf(name), link, check);
    try {
      await divertCalls(calls, addJobs);
    } finally {
      await calls.close();
    }
    // An earlier attempt may have left children in an outbox.
    await this.host.flush();
    await this.#ancestry.refuseCircle();
  }

  /** Gives the dead children of an operation new attempts. */
  async retry(name: string): Promise<void> {
    const { controls } = this.host.engine;
    const { jobId } = this.#history.get(name);
    if (jobId) return void (await this.journal.use(() => controls.retry([jobId])));
    const ofJoin = { states: ['dead'], group: this.groupOf(name) } as const;
    await this.#forEachPage(ofJoin, (ids) => controls.retry(ids));
  }

  /** Cancels the unfinished children, and tells whether all have ended. A workflow takes its time. */
  async cancel(): Promise<boolean> {
    const groups = this.#groups;
    const haveEnded = async (): Promise<boolean> => {
      await this.journal.read(groups);
      return [...this.journal.groups.values()].every(hasEnded);
    };
    if (groups.length === 0 || (await haveEnded())) return true;
    const { controls } = this.host.engine;
    await this.#forEachPage({ states: UNFINISHED }, (ids) => controls.cancel(ids));
    // In a circle, each would wait for the next one's undos.
    return (await haveEnded()) || this.journal.use(() => this.#ancestry.isInCircle());
  }

  /** Gives up the children that are dead workflows, so that their undos run. */
  async cancelDead(): Promise<void> {
    // Only once, because a child whose undo fails is dead again.
    if (this.#groups.length === 0 || this.#history.state.hasCancelledDead) return;
    const { controls } = this.host.engine;
    const dead = { states: ['dead'] } as const;
    await this.#forEachPage(dead, (ids) => controls.cancel(ids, dead));
    this.#history.updateState({ hasCancelledDead: true });
  }

  get #groups(): string[] {
    return [...this.#history.requests.values()]
      .filter(({ request }) => request.kind === 'child' || request.kind === 'join')
      .map(({ request }) => keyOf(request));
  }

  /** It begins with a time, as other ids do, so that new jobs lie together in an index. */
  #prefixOf(name: string): string {
    const time = this.#history.requests.get(name)!.at.toString(16).padStart(12, '0');
    return `${time}-${hashOf(JSON.stringify([this.workflow.id, this.groupOf(name)]), 20)}`;
  }

  async #forEachPage(
    among: Pick<StoredJobFilter, 'states' | 'group'>,
    act: (ids: string[]) => Promise<unknown>,
  ): Promise<void> {
    const { reader } = this.host.engine;
    const filter = { ...among, parent: this.workflow.id };
    let after: string | undefined;
    do {
      const request = { limit: MAX_BATCH_ITEMS, after };
      const { items, next } = await this.journal.use(() => reader.listIds(filter, request));
      if (items.length > 0) await this.journal.use(() => act([...items]));
      after = next;
    } while (after !== undefined);
  }
}
