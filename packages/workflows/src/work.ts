import type { ContextSnapshot, MethodCall } from 'nestjs-async/extension';
import { replacementOf } from 'nestjs-async/internal';
import type { ValueCodec } from 'nestjs-async/internal/codec';
import type { ClaimedWorkflow, OperationRecord, WorkflowHost } from 'nestjs-async/internal/durable';
import type { Children } from './children.js';
import { isFollowUp } from './follow-up.js';
import type { Operation } from './operations.js';

/** A step, an undo, the callback of a join, or the storing of a job. */
export interface Work {
  /** Of its task. */
  readonly name: string;
  /** Its idempotency key. */
  readonly id: string;
  readonly args: readonly unknown[];
  readonly context?: ContextSnapshot;
  readonly run: () => unknown;
  /** If `run` calls a method with decorators, whose `@Async`, `@Retryable` and `@Recover` hold. */
  readonly call?: MethodCall;
  /** A test has put a spy in the place of the method, which no thread could reach. */
  readonly isReplaced?: boolean;
  readonly timeout?: number;
  readonly isAtomic?: boolean;
  /** Storing jobs is its purpose, so a full store is no failure of its own. */
  readonly storesJobs?: boolean;
  /** For a refusal. Without one, nothing is a refusal. */
  readonly codec?: ValueCodec;
  /** What a success changes in its record. It throws if the result cannot be stored. */
  readonly keep: (result: unknown) => OperationRecord;
}

/** What an attempt at an operation does. A sleep and a wait for a signal have none. */
export function workOf(
  host: WorkflowHost,
  { name, wish }: Operation,
  workflow: ClaimedWorkflow,
  children: Children,
): Work {
  const { method } = workflow;
  const id = `${workflow.id}:${children.groupOf(name)}`;
  if (wish.kind === 'step') {
    const { step, instance, context } = wish;
    const { target, codec, timeout, atomic } = step;
    // A copy, because a change to the body's own objects would not be there on replay.
    const args = codec.decode(wish.args).args as unknown[];
    const replacement = replacementOf(instance, target.key);
    return {
      name: target.name,
      id,
      args,
      context,
      codec,
      timeout,
      isAtomic: atomic,
      call: { method: target, instance },
      isReplaced: !!replacement,
      run: () => (replacement ? replacement(...args) : target.call(instance, args)),
      keep: (result) => ({
        outcome: { value: result === undefined ? undefined : codec.encode({ result }) },
      }),
    };
  }
  if (wish.kind === 'join') {
    return {
      name: `${method.target.name} join`,
      id,
      args: [],
      context: wish.context,
      codec: method.codec,
      storesJobs: true,
      run: () => children.fill(name, wish.addJobs),
      keep: () => ({ isStored: true }),
    };
  }
  const { kind, prepared } = wish as Extract<typeof wish, { prepared: unknown }>;
  return {
    name: `${method.target.name} call`,
    id,
    args: [],
    storesJobs: true,
    run: () => children.store(name, prepared, kind === 'child'),
    keep: (jobId) => ({
      jobId: jobId as string,
      ...(kind === 'child'
        ? { isStored: true }
        : { outcome: {}, isFollowUp: isFollowUp(workflow, prepared) || undefined }),
    }),
  };
}
