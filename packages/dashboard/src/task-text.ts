import { causeChain, messageOf } from 'nestjs-async/internal';
import type { ArgumentFormatter } from './dashboard-options.js';

const LINE_LIMIT = 500;
const STACK_LIMIT = 4_000;

export function clip(text: string, limit = LINE_LIMIT): string {
  if (text.length <= limit) return text;
  // A plain slice would keep the whole of the original in memory.
  return `${Buffer.from(text.slice(0, limit)).toString()}…`;
}

/** The class and the message. An error's other fields may hold secrets. */
export function summaryOf(error: unknown): string {
  const name = (error as Partial<Error> | null | undefined)?.name;
  const prefix = typeof name === 'string' && name !== 'Error' ? [name] : [];
  return clip([...prefix, messageOf(error)].filter(Boolean).join(': ')) || 'Error';
}

export function stackOf(error: unknown): string | undefined {
  const stacks = Array.from(causeChain(error), (link) => (link as Partial<Error> | null)?.stack)
    .filter((stack) => typeof stack === 'string')
    .map((stack) => clip(stack, STACK_LIMIT));
  return clip(stacks.join('\nCaused by: '), STACK_LIMIT) || undefined;
}

/** The only way in which a task's arguments reach the page. */
export class TaskText {
  constructor(private readonly format: ArgumentFormatter | undefined) {}

  get showsArguments(): boolean {
    return this.format !== undefined;
  }

  argumentsOf(name: string, args: readonly unknown[] | undefined): string | undefined {
    if (!this.format || !args) return undefined;
    try {
      const text = this.format(args, name);
      return text === undefined || text === null ? undefined : clip(messageOf(text));
    } catch {
      // The error's message could quote the very value that the formatter was to hide.
      return '(formatArguments failed)';
    }
  }
}
