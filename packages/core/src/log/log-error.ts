import { Logger } from '@nestjs/common';
import { describeError, formatError } from 'nestjs-async/internal/codec';

const defaultLogger = new Logger('AsyncModule');

/** Logs the class, the stack, inner errors and causes, but no other field: it may hold a secret. */
export function logError(subject: string, error: unknown, logger = defaultLogger): void {
  const description = describeError(error);
  logger.error(`${subject}: ${description.message}`, formatError(description));
}
