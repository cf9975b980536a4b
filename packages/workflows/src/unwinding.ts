import { methodBehind } from 'nestjs-async/internal';
import { keyOf, methodNameOf, STEP, undoOf } from 'nestjs-async/internal/durable';
import type { ClaimedWorkflow, WorkflowEnding, WorkflowHost } from 'nestjs-async/internal/durable';
import type { History } from 'nestjs-async/internal/durable';
import type { SuspendReason } from 'nestjs-async/internal/engine';
import type { Attempts } from './attempts.js';
import type { Children } from './children.js';
import { WorkflowMismatchError } from './errors.js';
import { Interrupted, type Journal } from './journal.js';
import { readRefusal, storeRefusal } from './refusals.js';
import type { Steps, UndoableStep } from './steps.js';
import type { Work } from './work.js';

export interface UnwindingParts {
  readonly host: WorkflowHost;
  readonly steps: Steps;
  readonly attempts: Attempts;
  readonly children: Children;
}

/** The step's method and classes, if this process has all that its undo needs. */
export function undoableOf(steps: Steps, history: History, name: string): UndoableStep | undefined {
  const undoable = steps.undoable(methodNameOf(name));
  const payloads = [history.requests.get(name)!.request.args, history.get(name).outcome?.value];
  const isReadable = payloads.every((each) => !each || undoable?.step.codec.canDecode(each));
  return isReadable ? undoable : undefined;
}

/** Those that have completed or may have, the last to be asked first. */
export function stepsToUndoIn(history: History): string[] {
  return [...history.requests.values()]
    .map(({ request }) => request)
    .filter(({ name, hasUndo, isAtomic }) => {
      const { outcome } = history.get(name);
      return hasUndo && (outcome ? !outcome.failure : !isAtomic);
    })
    .map(({ name }) => name)
    .reverse();
}

export function missingUndo(workflow: string, name: string): WorkflowMismatchError {
  const problem = `${name} may have to be undone, but no step of that name has an undo that can read it`;
  return new WorkflowMismatchError(workflow, problem);
}

/**
 * Takes a workflow back, after a refusal or a cancel. First its children end, and then its undos run
 * one at a time. All that they need is stored, so the body is not replayed.
 */
export class Unwinding {
  constructor(
    private readonly parts: UnwindingParts,
    private readonly workflow: ClaimedWorkflow,
    private readonly journal: Journal,
  ) {}

  /** No step may be running. `unstarted` are those that are known never to have run. */
  async run(
    refusal: { error: unknown } | undefined,
    unstarted: ReadonlySet<string>,
  ): Promise<WorkflowEnding | WorkflowMismatchError> {
    const { journal } = this;
    const { history } = journal;
    const { target, codec } = this.workflow.method;
    if (!history.state.unwinding) {
      const steps = stepsToUndoIn(history).filter((name) => !unstarted.has(name));
      const hasChildren = [...history.requests.values()].some(
        ({ request }) =>
          ['child', 'join'].includes(request.kind) && !history.get(request.name).outcome,
      );
      // With nothing to take back, a retry may replay code that has learnt to catch the error.
      if (refusal && steps.length === 0 && !hasChildren) return { type: 'refused', ...refusal };
      const thrown = refusal && storeRefusal(refusal.error, codec, target);
      history.updateState({ unwinding: { steps, thrown } });
      await journal.save();
    }

    const { steps, thrown } = history.state.unwinding!;
    const left = steps.filter((name) => !history.get(undoOf(name)).outcome);
    const unknown = left.find((name) => !undoableOf(this.parts.steps, history, name));
    if (unknown) return missingUndo(target.name, unknown);
    if (journal.isCancelled) await this.parts.children.cancelDead();
    if (!(await this.parts.children.cancel())) return this.#suspend('children');
    for (const name of left) {
      const ending = await this.#undo(name);
      if (ending) return ending;
    }

    if (journal.isStale) await journal.read([]);
    if (journal.isCancelled || !thrown) return { type: 'cancelled' };
    const classes = [...target.errorClasses, ...this.parts.steps.errorClasses];
    return { type: 'refused', error: refusal?.error ?? readRefusal(thrown, codec, classes) };
  }

  /** Gives nothing once the undo has completed. */
  async #undo(name: string): Promise<WorkflowEnding | undefined> {
    const { journal, workflow } = this;
    const { history } = journal;
    const { attempts, host } = this.parts;
    const key = undoOf(name);
    while (!history.get(key).outcome) {
      if (workflow.signal.aborted) throw new Interrupted();
      if (attempts.givenUp.has(key)) return { type: 'dead', error: attempts.givenUp.get(key) };
      if (host.runtime.lifecycle.isShuttingDown) return { type: 'requeue' };
      if (journal.takePromotion()) history.update(key, { retryAt: undefined });
      const { retryAt = 0, startedAt } = history.get(key);
      if (retryAt > journal.age) return this.#suspend('retry', retryAt);

      if (startedAt === undefined) history.update(key, { startedAt: Date.now() });
      await journal.save();
      attempts.trouble = undefined;
      attempts.start(key, await this.#workOf(name));
      await attempts.finish();
      const { trouble } = this.parts.attempts;
      if (trouble) throw trouble.error;
    }
    return undefined;
  }

  #suspend(reason: SuspendReason, until?: number): WorkflowEnding {
    return { type: 'suspend', suspension: { reason, until, seen: this.journal.seen } };
  }

  async #workOf(name: string): Promise<Work> {
    const { history } = this.journal;
    const { steps } = this.parts;
    const { step, provider } = undoableOf(steps, history, name)!;
    const { request } = history.requests.get(name)!;
    const { value } = history.get(name).outcome ?? {};
    const given = step.codec.decode(request.args!).args as unknown[];
    const args = [value && step.codec.decode(value).result, ...given];

    const instance = provider.singleton ?? (await provider.resolve());
    const undo = Reflect.get(instance, step.undo!) as (...args: unknown[]) => unknown;
    const decorated = methodBehind(undo);
    // A `@Durable` undo is called as anyone would call it, and so becomes a job.
    const method = decorated?.storesCalls ? undefined : decorated;
    const own = method?.has(STEP) ? steps.of(method) : undefined;
    return {
      name: `${step.target.type.name}.${step.undo}`,
      id: `${this.workflow.id}:${keyOf(request)}:undo`,
      args,
      call: method && { method, instance },
      run: () => (method ? method.call(instance, args) : Reflect.apply(undo, instance, args)),
      timeout: own?.timeout ?? step.timeout,
      isAtomic: own?.atomic,
      keep: () => ({ outcome: {} }),
    };
  }
}
