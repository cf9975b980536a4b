import { describeError, errorClassName, formatError, messageOf } from 'nestjs-async/internal/codec';
import type { ErrorDescription } from 'nestjs-async/internal/codec';

const LINE_LIMIT = 500;
const TRACE_LIMIT = 16_000;

/** An error as the page shows it. Its other fields are left out, because they may hold secrets. */
export interface ErrorText {
  /** The class and the message. */
  readonly summary: string;
  /** With the stack, the inner errors and the causes. */
  readonly trace: string;
}

export function clip(text: string, limit = LINE_LIMIT): string {
  // A copy, because a slice would keep the whole of the original in memory.
  const start = Buffer.from(text.slice(0, limit)).toString();
  return text.length > limit ? `${start}…` : start;
}

function summarize(name: string, message: string): string {
  return clip(name === 'Error' && message ? message : [name, message].filter(Boolean).join(': '));
}

export const summaryOf = (error: unknown): string =>
  summarize(errorClassName(error), messageOf(error));

export function storedErrorText(error: ErrorDescription): ErrorText {
  return {
    summary: summarize(error.name, error.message),
    trace: clip(formatError(error), TRACE_LIMIT),
  };
}

export const errorText = (error: unknown): ErrorText => storedErrorText(describeError(error));

export interface FormatOptions {
  readonly formatArguments?: (args: readonly unknown[], name: string) => unknown;
  readonly formatResult?: (result: unknown, name: string) => unknown;
}

/** The only way in which arguments and results reach the page. */
export class Formatter {
  constructor(private readonly options: FormatOptions) {}

  get showsArguments(): boolean {
    return this.options.formatArguments !== undefined;
  }

  get showsValues(): boolean {
    return this.showsArguments || this.options.formatResult !== undefined;
  }

  argumentsOf(name: string, args: readonly unknown[] | undefined): string | undefined {
    return args && format('formatArguments', () => this.options.formatArguments?.(args, name));
  }

  resultOf(name: string, result: unknown): string | undefined {
    if (result === undefined) return undefined;
    return format('formatResult', () => this.options.formatResult?.(result, name));
  }
}

function format(option: keyof FormatOptions, call: () => unknown): string | undefined {
  try {
    const text = call();
    return text === undefined || text === null ? undefined : clip(messageOf(text));
  } catch {
    // The error's message could quote the very value that the formatter was to hide.
    return `(${option} failed)`;
  }
}
