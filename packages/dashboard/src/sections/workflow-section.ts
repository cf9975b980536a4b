import { ConflictException } from '@nestjs/common';
import type { DurableJobs, StepProgress, WorkflowStep } from 'nestjs-async/durable';
import { integerFrom } from 'nestjs-async/internal';
import type { SharedReads } from '../shared-reads.js';
import { storedErrorText, type Formatter } from '../text.js';
import { confirmedJobs } from './job-section.js';
import type { Section } from './section.js';

const OPEN_STEPS_SHOWN = 10;

function progressRow({ error, failures, ...progress }: StepProgress): object {
  const { state, attempts, startedAt, finishedAt, waitingFor, until } = progress;
  return {
    ...{ state, attempts, startedAt, finishedAt, waitingFor, until },
    error: error && storedErrorText(error),
    failures: failures.map((failure) => ({ ...failure, error: storedErrorText(failure.error) })),
  };
}

/** Whether the workflow cannot go on without it. */
const isOpen = ({ state, undo }: WorkflowStep): boolean =>
  ['running', 'waiting', 'failed'].includes((undo ?? { state }).state);

/** The sleep that `promote` would end: the one that is due first, unless it would end a backoff. */
function nextSleepOf(steps: WorkflowStep[]): string | undefined {
  if (steps.some(({ waitingFor }) => waitingFor === 'retry')) return undefined;
  const sleeps = steps.filter(({ waitingFor }) => waitingFor === 'sleep');
  return sleeps.sort((one, other) => Number(one.until) - Number(other.until))[0]?.name;
}

/** A workflow's steps, and the actions that name one of them. */
export function workflowSection(
  jobs: DurableJobs,
  formatter: Formatter,
  reads: SharedReads,
): Section {
  function toRow(step: WorkflowStep): object {
    const { name, kind, undo, signals, isTimedOut, jobId, children, join, args, result } = step;
    const method = name.replace(/#\d+$/, '');
    const resultName = kind === 'signal' && result ? result.constructor.name : method;
    return {
      ...{ id: name, name, kind, signals, isTimedOut, jobId, children, join },
      ...progressRow(step),
      undo: undo && progressRow(undo),
      arguments: formatter.argumentsOf(method, args),
      result: kind === 'join' ? undefined : formatter.resultOf(resultName, result),
    };
  }

  const changed = (): Error =>
    new ConflictException('That workflow has changed since it was shown, so nothing was done.');

  return {
    views: {
      async steps(query) {
        const id = query.text('id');
        const last = integerFrom(1)(query.text('last'), 'last');
        const { answer: steps } = await reads.scan(`steps ${id}`, () =>
          jobs.steps(id, { withValues: formatter.showsValues }),
        );
        return {
          items: steps.slice(-last).map(toRow),
          open: steps.filter(isOpen).slice(0, OPEN_STEPS_SHOWN).map(toRow),
          total: steps.length,
          nextSleep: nextSleepOf(steps),
          hasUndone: steps.some(({ undo }) => undo),
        };
      },
    },
    actions: {
      async 'end-sleep'(query) {
        if (!(await jobs.promote(query.text('id'), { sleep: query.text('step') }))) throw changed();
      },
      async 'retry-from'(query) {
        const options = {
          from: query.text('step'),
          finishedBefore: confirmedJobs(query).finishedBefore,
        };
        if (!(await jobs.retry(query.text('id'), options))) throw changed();
      },
    },
  };
}
