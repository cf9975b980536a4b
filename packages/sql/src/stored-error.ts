import { messageOf } from 'nestjs-async/internal';

const MAX_TEXT = 2_000;
const MAX_STACK = 8_000;

export interface StoredError {
  readonly name: string;
  readonly message: string;
  readonly stack?: string;
}

/** What is kept of anything thrown. Its other fields are left out: they may hold secrets. */
export function storedError(error: unknown): StoredError {
  const { stack } = Object(error) as Partial<Error>;
  return {
    name: storable(nameOf(error), MAX_TEXT),
    message: storable(messageOf(error), MAX_TEXT),
    stack: typeof stack === 'string' ? storable(stack, MAX_STACK) : undefined,
  };
}

/** A subclass that sets no `name` inherits 'Error', and then its class says more. */
function nameOf(error: unknown): string {
  if (typeof error !== 'object' || error === null) return 'Error';
  const names: unknown[] = [(error as Error).name, error.constructor?.name];
  const isTelling = (name: unknown): name is string =>
    typeof name === 'string' && !['', 'Error', 'Object'].includes(name);
  return names.find(isTelling) ?? 'Error';
}

/** An error about bad input often quotes it, and PostgreSQL refuses text with a NUL. */
function storable(text: string, maxLength: number): string {
  return text.slice(0, maxLength).replaceAll('\0', '\uFFFD');
}
