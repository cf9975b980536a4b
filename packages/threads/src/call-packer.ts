import { Logger } from '@nestjs/common';
import { EMPTY_CONTEXT } from 'nestjs-async/internal';
import type { AsyncRuntime, BackendTask, ContextSnapshot } from 'nestjs-async/extension';
import type { PortableContext, TaskMethod } from 'nestjs-async/extension';
import { CloneCheck, cloneablePartOf } from './clone-check.js';
import type { Call } from './protocol.js';

/** Keys may come from requests, so the memory of what has been warned about is bounded. */
const MAX_WARNINGS = 20;

const logger = new Logger('ThreadPool');

/** Turns one attempt into a message. */
export class CallPacker {
  readonly #warnedAbout = new Set<string>();

  constructor(private readonly runtime: AsyncRuntime) {}

  /** @throws ThreadCloneError */
  pack(method: TaskMethod, task: BackendTask): [Call, transfers: ArrayBuffer[] | undefined] {
    const { name, args, details } = task;
    const check = new CloneCheck();
    args.forEach((arg, index) => check.add(arg, () => `argument ${index + 1} of ${method.name}`));
    const transfers = check.takeTransfers();

    const call: Call = [method.name, task.workerName, task.attempt, undefined, ...args];
    // An observer may have added to the caller's context, as telemetry adds the task's span.
    const { contexts, events } = this.runtime;
    const context = this.#portable(events.isObserved ? contexts.capture() : task.context);
    if (context) check.add(context, () => `the context of ${method.name}`);
    if (context || details || name !== method.name || check.buffers) {
      const isJob = task.job !== undefined;
      call[3] = {
        task: { ...details, name },
        isJob,
        context: context ?? {},
        buffers: check.buffers,
      };
    }
    // A further attempt, and @Recover, need the arguments again.
    const isOnlyUse = !method.retry && !method.storesCalls;
    return [call, isOnlyUse ? transfers : undefined];
  }

  /** A logger in a request's store is no reason to fail the task, nor to lose the tenant beside it. */
  #portable(snapshot: ContextSnapshot): PortableContext | undefined {
    if (snapshot === EMPTY_CONTEXT) return undefined;
    const portable = this.runtime.contexts.serialize(snapshot, 'thread');
    return cloneablePartOf(portable, 'context', this.#warn) as PortableContext | undefined;
  }

  readonly #warn = (path: string): void => {
    if (this.#warnedAbout.has(path) || this.#warnedAbout.size >= MAX_WARNINGS) return;
    this.#warnedAbout.add(path);
    logger.warn(`${path} cannot be copied to a thread, so tasks there run without it.`);
  };
}
