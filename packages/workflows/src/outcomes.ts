import { JobCancelledError } from 'nestjs-async/durable';
import type { Payload, ValueCodec } from 'nestjs-async/internal/codec';
import { errorFrom, methodNameOf, noResult } from 'nestjs-async/internal/durable';
import type { DurableMethod, OperationOutcome } from 'nestjs-async/internal/durable';
import { WorkflowUsageError } from './errors.js';
import type { Operation } from './operations.js';
import { readRefusal } from './refusals.js';
import type { Steps } from './steps.js';

/** Makes the value or the error that a body gets from a stored outcome. It throws if a class is missing. */
export function readOutcome(
  { name, wish }: Operation,
  outcome: OperationOutcome,
  workflow: DurableMethod,
  steps: Steps,
): { readonly result: unknown } | { readonly error: unknown } {
  const codecFor = (payload: Payload): ValueCodec => {
    let { codec } = workflow;
    if (wish.kind === 'step') codec = wish.step.codec;
    if (wish.kind === 'job' || wish.kind === 'child') codec = wish.prepared.method.codec;
    if (codec.canDecode(payload)) return codec;
    throw new WorkflowUsageError(
      `The outcome of ${name} needs ${payload.classes!.join(', ')}. Add what is missing to ` +
        'DurableModule.forRoot({ classes }).',
    );
  };

  const { failure, value, children, thrown, error } = outcome;
  if (!failure) {
    if (!value) return { result: children };
    const { result, refusal } = codecFor(value).decode(value);
    return typeof refusal === 'string'
      ? { error: noResult(methodNameOf(name), refusal) }
      : { result };
  }
  if (failure === 'refused') {
    const own = wish.kind === 'step' ? wish.step.target.errorClasses : [];
    const classes = [...own, ...workflow.target.errorClasses, ...steps.errorClasses];
    return { error: readRefusal(thrown!, codecFor(thrown!), classes) };
  }
  if (failure === 'timeout') {
    const message = `The job of ${name} has not finished in time.`;
    return { error: new DOMException(message, 'TimeoutError') };
  }
  return { error: error ? errorFrom(error) : new JobCancelledError(methodNameOf(name)) };
}
