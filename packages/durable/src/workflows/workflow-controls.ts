import { randomUUID } from 'node:crypto';
import { AsyncConfigurationError } from 'nestjs-async';
import { batchesOf, invalidOption, quoted, readOptions } from 'nestjs-async/internal';
import { storedNameOf, type ValueCodec } from 'nestjs-async/internal/codec';
import type { JobEngine, NewSignal, StoredJob } from 'nestjs-async/internal/engine';
import { currentTransaction } from 'nestjs-async/transactions';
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
const RECEIVERS: Selection['states'] = ['waiting', 'delayed', 'running', 'dead'];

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
        const { tag = [], ids: [id] = [] } = selection;
        const tags = [tag].flat();
        const wanted =
          id === undefined
            ? `the tag${tags.length > 1 ? 's' : ''} ${quoted(tags)}`
            : `the id '${id}'`;
        const message = `${signal.key} was not sent: no workflow with ${wanted} is unfinished or dead.`;
        throw new JobNotFoundError(id ?? tags.join(', '), message);
      },
      async plan(earlier) {
        const found = await actions.select(selection, earlier);
        // With no receiver it is written all the same, so that it is reported after the commit.
        const ids = found.length > 0 ? found : (selection.ids ?? []);
        return { controls: [{ control: 'signal', ids, signal }], answer: found.length };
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

  /** False if the job is no longer a dead letter. */
  async rewind({ id, name, isWorkflow }: StoredJob, from: string): Promise<boolean> {
    if (!isWorkflow) throw new TypeError(`${name} is no workflow, so retry() takes no 'from'.`);
    if (currentTransaction()?.isOpen) {
      throw new Error(
        "retry() with 'from' cannot be rolled back. Call it outside the transaction.",
      );
    }
    const store = this.parts.engine.workflows;
    return store.amend(id, rewind(new History(await store.entries(id)), from, id));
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

function receiversOf(to: SignalTarget): Pick<Selection, 'ids' | 'tag'> {
  if (typeof to === 'object' && to !== null) {
    const { tag } = readOptions(to, { tag: parseWantedTags }, 'signal');
    return { tag: parseWantedTags(tag, 'signal.tag') };
  }
  const id = toJobId(to);
  if (id === undefined) throw invalidOption("A signal's receiver", "a job's id, or { tag }", to);
  return { ids: [id] };
}
