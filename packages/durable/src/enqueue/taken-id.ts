import { AsyncConfigurationError } from 'nestjs-async';

/** For a call whose chosen id belongs to a job of another method. */
export function takenIdError(name: string, id: string, holder: string): Error {
  return new AsyncConfigurationError(
    `${name} was not stored: its id '${id}' belongs to a job of ${holder}. All methods share one ` +
      `set of ids, so give the ids of each a prefix of its own, as in '${name}:${id}'.`,
  );
}
