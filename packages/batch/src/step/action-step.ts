import type { RetryOptions } from 'nestjs-async';
import { functionOf, parseRetryPolicy, parseText, readOptions } from 'nestjs-async/internal';
import type { Queryable } from 'nestjs-async/internal/sql';
import type { RunnableStep, Step } from './step.js';

export interface ActionStepOptions<Tx = Queryable> {
  name: string;
  /** Commits together with the step's completion. `signal` aborts when the job is to stop. */
  action: (tx: Tx, context: { readonly signal: AbortSignal }) => unknown;
  /** Default: one attempt. */
  retry?: RetryOptions;
}

const parseAction = functionOf<ActionStepOptions<unknown>['action']>();

/** A step that does one thing, in one transaction. */
export function actionStep<Tx = Queryable>(options: ActionStepOptions<Tx>): Step {
  const name = parseText(options.name, 'actionStep.name');
  const label = `actionStep('${name}')`;
  const parsers = { name: parseText, action: parseAction, retry: parseRetryPolicy };
  const { retry } = readOptions(options, parsers, label);
  const action = parseAction(options.action, `${label}.action`);

  const step: RunnableStep = {
    name,
    kind: 'action',
    async execute(run) {
      await run.begin();
      const failure = await run.commit(async (tx) => {
        await action(tx, { signal: run.signal });
        return { isLast: true };
      }, retry);
      if (failure) throw failure.error;
    },
  };
  return step;
}
