import { createHash } from 'node:crypto';
import type { ContextSnapshot } from 'nestjs-async/extension';
import type { Payload, ValueCodec } from 'nestjs-async/internal/codec';
import { methodNameOf } from 'nestjs-async/internal/durable';
import type { PreparedJob, Request } from 'nestjs-async/internal/durable';
import type { Answer } from './answer.js';
import type { SignalClass } from './current-workflow.js';
import type { StepMethod } from './steps.js';

/** What the body wants, with all that only this process knows about it. */
export type Wish =
  | {
      readonly kind: 'step';
      readonly step: StepMethod;
      readonly instance: object;
      /** As they were at the call. */
      readonly args: Payload;
      readonly context: ContextSnapshot;
    }
  | {
      readonly kind: 'job' | 'child';
      readonly prepared: PreparedJob;
      /** What `enqueued` gives. */
      readonly receipt: Answer<{ id: string }>;
    }
  | {
      readonly kind: 'join';
      readonly addJobs: () => unknown;
      readonly tolerate: number;
      readonly context: ContextSnapshot;
    }
  | { readonly kind: 'sleep' }
  | { readonly kind: 'signal'; readonly classes: readonly SignalClass[] };

/** Something that the body has asked for, and has not been given yet. */
export interface Operation {
  /** Such as `'Payments.charge#1'`. */
  readonly name: string;
  readonly answer: Answer;
  /** It grows with each `await` between two waits for signals. Those of one `Promise.all` share it. */
  readonly stretch: number;
  /** See `Request.terms`. */
  readonly terms?: readonly string[];
  /** `resultOf` changes these two, in the turn that has made the call. */
  wish: Wish;
  /** For how many milliseconds it waits. */
  duration?: number;
}

const MAX_SHOWN_ARGUMENTS = 4_096;

export const hashOf = (text: string, length: number): string =>
  createHash('sha256').update(text).digest('hex').slice(0, length);

/** A hash of each argument. A call with `undefined` at its end is the same call without. */
export function termsOf(args: readonly unknown[], codec: ValueCodec): string[] {
  const given = args.slice(0, args.findLastIndex((arg) => arg !== undefined) + 1);
  return given.map((arg) => hashOf(codec.encode({ arg }).payload, 12));
}

/** @param age of the workflow, which only an operation with a duration needs */
export function requestOf(operation: Operation, age: number, round?: number): Request {
  const { name, terms, wish, duration } = operation;
  const until = duration === undefined ? undefined : Math.ceil(age + duration);
  const { kind } = wish;
  if (kind !== 'step') return { name, kind, terms, until, round };
  const { step } = wish;
  const hasUndo = step.undo ? true : undefined;
  const args = hasUndo || wish.args.payload.length <= MAX_SHOWN_ARGUMENTS ? wish.args : undefined;
  return { name, kind, terms, round, args, hasUndo, isAtomic: step.atomic || undefined };
}

/** How one turn differs from its record, or `undefined`. The order within a turn does not matter. */
export function differenceOf(
  recorded: readonly Request[],
  asked: readonly Operation[],
): string | undefined {
  const byName = new Map(asked.map((operation) => [operation.name, operation]));
  if (asked.length !== recorded.length || !recorded.every(({ name }) => byName.has(name))) {
    const problem = `it has recorded ${listOf(recorded)}, but the code asks for ${listOf(asked)}`;
    const lost = recorded.find(({ name, kind }) => kind === 'step' && !byName.has(name));
    if (!lost || !asked.some(({ wish }) => wish.kind === 'step')) return problem;
    return `${problem}. If that step or its class was renamed, give it @Step({ name: '${methodNameOf(lost.name)}' })`;
  }
  for (const { name, kind, terms: before = [] } of recorded) {
    const { wish, terms = [] } = byName.get(name)!;
    if (wish.kind !== kind) return `${name} was a ${kind}, and is now a ${wish.kind}`;
    if (terms.join() === before.join()) continue;
    if (kind === 'signal')
      return `${name} was for ${before.join()}, and is now for ${terms.join()}`;
    const place = [...terms, undefined].findIndex((term, index) => term !== before[index]);
    return `argument ${place + 1} of ${name} is not the one that it has recorded`;
  }
  return undefined;
}

function listOf(operations: readonly { name: string }[]): string {
  const names = operations.slice(0, 10).map(({ name }) => name);
  const more = operations.length - names.length;
  return `${names.join(', ') || 'nothing'}${more > 0 ? ` and ${more} more` : ''}`;
}
