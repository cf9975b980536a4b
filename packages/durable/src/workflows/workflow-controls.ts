import { randomUUID } from 'node:crypto';
import { AsyncConfigurationError } from 'nestjs-async';
import { batchesOf, invalidOption, parseText, quoted, readOptions } from 'nestjs-async/internal';
import { storedNameOf, type ValueCodec } from 'nestjs-async/internal/codec';
import { UNFINISHED } from 'nestjs-async/internal/engine';
import type { ActionTerms, Entry, JobEngine } from 'nestjs-async/internal/engine';
import type { NewSignal, StoredJob } from 'nestjs-async/internal/engine';
import type { JobActions } from '../control/job-actions.js';
import { parseWantedTags, toJobId } from '../control/queries.js';
import { subjectsOf, type Selection } from '../control/selection.js';
import type { TransactionWriter } from '../enqueue/transaction-writer.js';
import { JobNotFoundError } from '../errors.js';
import { digest } from '../job-keys.js';
import { parseKey } from '../method-options.js';
import { History, methodNameOf, type Request } from './history.js';
import { rewind } from './rewind.js';
import { openJoinsOf, timelineOf } from './timeline.js';
import type { SignalOptions, SignalTarget, WorkflowStep } from './workflow-step.js';
import type { WorkflowSupport } from './workflow-support.js';

const SENDER = 'DurableJobs.signal';

const AFTER_ALL_SIGNALS = 2 ** 31 - 1;

/** A dead letter keeps its signals for when it is retried. */
const RECEIVERS: Selection['states'] = [...UNFINISHED, 'dead'];

export interface ControlParts {
  readonly engine: JobEngine;
  readonly actions: JobActions;
  readonly transactions: TransactionWriter;
  readonly workflows: WorkflowSupport;
}

/** What `DurableJobs` does for workflows. It needs none of their code, so any process can do it. */
export class WorkflowControls {
  constructor(private readonly parts: ControlParts) {}

  /** It joins the caller's transaction before its first `await`. */
  async signal(to: SignalTarget, value: object, options: SignalOptions): Promise<number> {
    const { engine, actions, transactions } = this.parts;
    const selection = { ...receiversOf(to), states: RECEIVERS };
    const signal = this.#signalOf(value, options);
    return transactions.change(SENDER, {
      subjects: subjectsOf(selection),
      async apply() {
        let count = 0;
        for (const ids of batchesOf(await actions.select(selection))) {
          count += await engine.workflows.signal(ids, signal);
        }
        if (count > 0) return count;
        const { tag = [], ids = [] } = selection;
        const tags = [tag].flat();
        const wanted = describeReceivers(ids, tags);
        const message = `${signal.key} was not sent: no workflow with ${wanted} is unfinished or dead.`;
        throw new JobNotFoundError(ids[0] ?? tags.join(', '), message);
      },
      async plan(earlier) {
        const found = await actions.select(selection, earlier, ({ isWorkflow }) => !!isWorkflow);
        // With no receiver it is written all the same, so that it is reported after the commit.
        const ids = found.length > 0 ? found : (selection.ids ?? []);
        const sent = ids.length > 0 ? signal : { ...signal, tags: [selection.tag ?? []].flat() };
        return { controls: [{ control: 'signal', ids, signal: sent }], answer: found.length };
      },
    });
  }

  async steps({ id, name, state }: StoredJob, withValues: boolean): Promise<WorkflowStep[]> {
    const { engine, workflows } = this.parts;
    const history = new History(await engine.workflows.entries(id));
    const request = { id, after: AFTER_ALL_SIGNALS, groups: openJoinsOf(history) };
    const [inbox] = await engine.workflows.inboxes([request]);
    const codecOf = (asked: Request): ValueCodec =>
      workflows.codecFor(asked.kind === 'signal' ? name : methodNameOf(asked.name));
    return inbox ? timelineOf(history, state, inbox, withValues ? codecOf : undefined) : [];
  }

  /**
   * What a job must still be like for `promote` to end this sleep, or with `false` a delay or a
   * backoff. `undefined` if it would not.
   */
  async termsOfSleep(given: string, sleep: string | false): Promise<ActionTerms | undefined> {
    const { reader, workflows } = this.parts.engine;
    const [found] = await reader.get([given]);
    if (!found?.isWorkflow) return sleep === false ? {} : undefined;
    // In this order, a workflow that wakes between the reads no longer meets the terms.
    const [inbox] = await workflows.inboxes([
      { id: found.id, after: AFTER_ALL_SIGNALS, groups: [] },
    ]);
    const [job] = await reader.get([found.id]);
    if (!inbox || job?.state !== 'delayed') return undefined;
    // It has a delay as any job may, and no suspension.
    if (sleep === false && !job.waitingFor) return {};
    if (sleep === false && job.waitingFor !== 'retry') return undefined;
    if ((nextSleepOf(await this.steps(job, false)) ?? false) !== sleep) return undefined;
    return { suspension: { runAt: job.runAt, version: inbox.version } };
  }

  /** The changes to a dead letter's entries after which it goes on from this step. */
  async rewound({ id, name, isWorkflow }: StoredJob, from: string): Promise<Entry[]> {
    if (!isWorkflow) throw new TypeError(`${name} is no workflow, so retry() takes no 'from'.`);
    return rewind(new History(await this.parts.engine.workflows.entries(id)), from, id);
  }

  #signalOf(value: object, options: SignalOptions): NewSignal {
    const { dedupeKey } = readOptions(options, { dedupeKey: parseKey }, 'signal');
    if (typeof value !== 'object' || value === null) {
      throw invalidOption('A signal', 'an instance of a class', value);
    }
    const { classes, codecs } = this.parts.workflows;
    const prototype = Reflect.getPrototypeOf(value);
    const listed = classes.find(
      (each) => (typeof each === 'object' ? each.type : each).prototype === prototype,
    );
    if (!listed) {
      throw new AsyncConfigurationError(
        `A signal must be an instance of a class in DurableModule.forRoot({ classes }), and ` +
          `${value.constructor?.name ?? 'Object'} is not listed there.`,
      );
    }
    return {
      key: storedNameOf(listed),
      value: codecs.forMethod({ name: SENDER }).encode({ result: value }),
      dedupe: dedupeKey === undefined ? randomUUID() : digest('signal', dedupeKey),
    };
  }
}

export function parseSleep(value: unknown, label: string): string | false {
  return value === false ? value : parseText(value, label);
}

/** The sleep that `promote` ends: the one that is due first, unless there is a backoff to end. */
function nextSleepOf(steps: readonly WorkflowStep[]): string | undefined {
  if (steps.some(({ waitingFor }) => waitingFor === 'retry')) return undefined;
  const sleeps = steps.filter(({ waitingFor }) => waitingFor === 'sleep');
  return sleeps.sort((one, other) => Number(one.until) - Number(other.until))[0]?.name;
}

export function describeReceivers(ids: readonly string[], tags: readonly string[] = []): string {
  const [kind, values] = ids.length > 0 ? ['id', ids] : ['tag', tags];
  const rest = values.length > 10 ? ` and ${values.length - 10} more` : '';
  return `the ${kind}${values.length > 1 ? 's' : ''} ${quoted(values.slice(0, 10))}${rest}`;
}

function receiversOf(to: SignalTarget): Pick<Selection, 'ids' | 'tag'> {
  if (typeof to === 'object' && to !== null) {
    const { tag } = readOptions(to, { tag: parseWantedTags }, 'signal');
    return { tag: parseWantedTags(tag, 'signal.tag') };
  }
  const id = toJobId(to);
  if (id === undefined) throw invalidOption("A signal's receiver", "a job's id, or { tag }", to);
  return { ids: [id] };
}
