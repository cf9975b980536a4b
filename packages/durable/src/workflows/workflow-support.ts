import { AsyncConfigurationError } from 'nestjs-async';
import type { AsyncRuntime, TaskMethod } from 'nestjs-async/extension';
import type { StoredClass, ValueCodec, ValueCodecs } from 'nestjs-async/internal/codec';
import { nextTurn, runAsTask } from 'nestjs-async/internal';
import { UNFINISHED } from 'nestjs-async/internal/engine';
import type { Checkpoint, Inbox, InboxRequest } from 'nestjs-async/internal/engine';
import type { JobEngine, StoredJob } from 'nestjs-async/internal/engine';
import { findJobs, idPages } from '../control/selection.js';
import type { DurableMethod, DurableMethods } from '../durable-methods.js';
import type { DurableSettings } from '../durable-options.js';
import { WORKFLOW } from '../durable.decorator.js';
import type { StoreLog } from '../store-log.js';
import { readCall } from '../stored-call.js';
import { RetryingWriter } from '../worker/retrying-writer.js';
import { History } from './history.js';
import { STEP, type PreparedJob, type WorkflowHost } from './seam.js';
import type { WorkflowMark, WorkflowRunner } from './seam.js';

export interface WorkflowParts {
  readonly runtime: AsyncRuntime;
  readonly settings: DurableSettings;
  readonly engine: JobEngine;
  readonly methods: DurableMethods;
  readonly log: StoreLog;
  readonly onTrouble: (error: unknown) => void;
  readonly flush: () => Promise<void>;
  readonly prepare: (method: DurableMethod, args: readonly unknown[]) => PreparedJob;
}

interface Question<Request, Answer> {
  readonly request: Request;
  readonly resolve: (answer: Answer) => void;
  readonly reject: (error: unknown) => void;
}

/** Finds an application's workflows and steps, and gives their runner what it needs of durable jobs. */
export class WorkflowSupport implements WorkflowHost {
  readonly runtime: AsyncRuntime;
  readonly engine: JobEngine;
  readonly codecs: ValueCodecs;
  readonly classes: readonly StoredClass[];
  readonly checkpoint: WorkflowHost['checkpoint'];
  readonly inbox: WorkflowHost['inbox'];
  /** Set once a workflow or a step has been found. */
  runner: WorkflowRunner | undefined;
  #replayingTests = 0;

  constructor(private readonly parts: WorkflowParts) {
    const { runtime, engine, methods, settings } = parts;
    this.runtime = runtime;
    this.engine = engine;
    this.codecs = methods.codecs;
    this.classes = settings.classes;
    this.checkpoint = this.#inBatches(
      (checkpoints: readonly Checkpoint[]) => engine.workflows.checkpoint(checkpoints),
      ({ entries }) => entries.reduce((size, { data }) => size + (data?.length ?? 0), 0),
    );
    this.inbox = this.#inBatches<InboxRequest, Inbox | undefined>((requests) =>
      engine.workflows.inboxes(requests),
    );
    runtime.discovery.onMethod(STEP, (method, provider) =>
      this.#runnerFor(method.annotations(STEP)[0]!).addStep(method, provider),
    );
  }

  get replaysEachTurn(): boolean {
    return this.#replayingTests > 0;
  }

  add(method: DurableMethod): void {
    this.#runnerFor(method.target.annotations(WORKFLOW)[0] as WorkflowMark).addWorkflow(method);
  }

  prepare(method: TaskMethod, args: readonly unknown[]): PreparedJob {
    return this.parts.prepare(this.parts.methods.of(method), args);
  }

  flush(): Promise<void> {
    return this.parts.flush();
  }

  warn(workflow: string, message: string): void {
    this.parts.log.warnOfWorkflow(workflow, message);
  }

  persistently<Result>(work: () => Promise<Result>): Promise<Result> {
    return this.#inBatches<undefined, Result>(async () => [await work()])(undefined);
  }

  /** Of a step or a job, by its stored name. */
  codecFor(name: string): ValueCodec {
    return this.runner?.codecOf(name) ?? this.parts.methods.codecFor(name);
  }

  /** For `runDurableJobs`. It holds until the result is called. */
  replayEachTurn(): () => void {
    this.#replayingTests++;
    return () => void this.#replayingTests--;
  }

  /** For `replayWorkflows`. */
  async findUnfit(): Promise<{ id: string; name: string; error: Error }[]> {
    const { reader } = this.engine;
    const unfit = [];
    const states = [...UNFINISHED, 'dead'] as const;
    for await (const ids of idPages(reader, { states }, 'oldest')) {
      for (const found of await findJobs(reader, ids)) {
        // One at a time, because their arguments may be large.
        const [job] = found?.isWorkflow ? await findJobs(reader, [found.id], true) : [];
        const error = job?.call && (await this.#check(job).catch((thrown: Error) => thrown));
        if (error) unfit.push({ id: job.id, name: job.name, error });
      }
    }
    return unfit;
  }

  async #check({ id, name, call }: StoredJob): Promise<Error | undefined> {
    const { methods } = this.parts;
    const handler = methods.find(name);
    if (!handler?.method.isWorkflow || !handler.method.codec.canDecode(call!)) {
      return new Error(`This application has no @Workflow method that can read '${name}'.`);
    }
    const { method, provider } = handler;
    const history = new History(await this.engine.workflows.entries(id));
    const readArgs = (): unknown[] => readCall(method, call!).args;
    const { contexts } = this.runtime;
    const { args, context } = readCall(method, call!);

    // A body may ask `currentTask()` and `currentJob()`. Here they lead nowhere.
    const { signal } = new AbortController();
    const view = { id, name, args, executor: 'replay', worker: undefined, attempt: 1, signal };
    const job = { id, setProgress() {}, setResult() {} };
    const replay = async (): Promise<Error | undefined> => {
      const instance = provider.singleton ?? (await provider.resolve());
      return this.runner!.check({ id, method, instance, readArgs }, history);
    };
    return contexts.run(contexts.deserialize(context), () => runAsTask(view, replay, job));
  }

  #runnerFor({ createRunner }: WorkflowMark): WorkflowRunner {
    return (this.runner ??= createRunner(this));
  }

  /** The workflows that ask at the same time share a statement. */
  #inBatches<Request, Answer>(
    ask: (requests: readonly Request[]) => Promise<readonly Answer[]>,
    sizeOf?: (request: Request) => number,
  ): (request: Request) => Promise<Answer> {
    const { engine, onTrouble, runtime } = this.parts;
    const isShuttingDown = (): boolean => runtime.lifecycle.isShuttingDown;
    // A call that is refused, as for its id, would be refused again.
    const isOutage = (error: unknown): boolean =>
      !(error instanceof AsyncConfigurationError) && engine.isOutage(error);
    const writer = new RetryingWriter<Question<Request, Answer>>(
      { engine: { isOutage, ping: () => engine.ping() }, onTrouble, isShuttingDown },
      {
        async write(questions) {
          const answers = await ask(questions.map(({ request }) => request));
          questions.forEach(({ resolve }, index) => resolve(answers[index]!));
        },
        // Workflows that one write has released come back within one turn of the event loop.
        gather: nextTurn,
        onFailure: ({ reject }, error) => reject(error),
        sizeOf: sizeOf && (({ request }) => sizeOf(request)),
      },
    );
    return (request) => new Promise((resolve, reject) => writer.add({ request, resolve, reject }));
  }
}
