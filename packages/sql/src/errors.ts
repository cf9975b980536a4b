import { causeChain } from 'nestjs-async/internal/codec';

/** The database, or a connection to it, was not to be had in time. */
export class DatabaseTimeoutError extends Error {
  override readonly name = 'DatabaseTimeoutError';
  readonly code = 'ETIMEDOUT';
}

export class PoolUsedUpError extends DatabaseTimeoutError {
  constructor(size: number, options?: ErrorOptions) {
    super(
      `All ${size} connections of the application's pool are in use, and none came free. If open ` +
        `transactions are waiting for this call, track them (see trackTransaction), or enlarge the pool.`,
      options,
    );
  }
}

export const INSUFFICIENT_PRIVILEGE = '42501';
export const LOCK_NOT_AVAILABLE = '55P03';
export const TOO_MANY_CONNECTIONS = '53300';

const OUTAGE_CODES = new Set([
  ...['ECONNREFUSED', 'ECONNRESET', 'ECONNABORTED', 'EPIPE', 'ETIMEDOUT', 'EADDRNOTAVAIL'],
  ...['EHOSTUNREACH', 'EHOSTDOWN', 'ENETUNREACH', 'ENETDOWN', 'ENOTFOUND', 'EAI_AGAIN'],
  ...['08000', '08001', '08003', '08004', '08006', '08007'], // connection exceptions
  ...['53000', '53100', '53200', TOO_MANY_CONNECTIONS], // out of disk, memory or connections
  ...['57014', LOCK_NOT_AVAILABLE], // the server's timeouts
  ...['40001', '40P01'], // it gave way to another transaction
  '25006', // read-only: a primary has become a standby
]);

/** A refused login, a shutdown or crash, a session's timeout, and the server's or a pooler's own faults. */
const FATAL_CODES = /^(28...|57P..|25P0[34]|58...|XX000)$/;

/** pg gives these no code. */
const LOST_CONNECTION =
  /^(Connection terminated|Client has encountered a connection error|Client was closed|timeout expired|timeout exceeded when trying to connect)/;

interface DriverError {
  readonly code?: string;
  readonly severity?: string;
  /** The server's source file that raised it. */
  readonly file?: string;
  readonly syscall?: string;
  readonly message?: string;
}

/**
 * Whether the server may be closing the connection. pg gives the severity only in the server's
 * language, so the code counts too, and so does the file that checks a login to a database.
 */
export function isFatal(error: unknown): boolean {
  const { code = '', severity, file } = Object(error) as DriverError;
  return (
    severity === 'FATAL' || severity === 'PANIC' || file === 'postinit.c' || FATAL_CODES.test(code)
  );
}

/** Whether the trouble is the database's and not the statement's, so that trying again can help. */
export function isOutage(error: unknown): boolean {
  return causeChain(error).some((link) => {
    if (isFatal(link)) return true;
    const { code = '', syscall, message = '' } = Object(link) as DriverError;
    return OUTAGE_CODES.has(code) || syscall === 'connect' || LOST_CONNECTION.test(message);
  });
}

export function codeOf(error: unknown): string | undefined {
  return (Object(error) as DriverError).code;
}

export function rolledBack(cause?: unknown): Error {
  return new Error(
    'PostgreSQL rolled the transaction back, because one of its statements had failed. ' +
      'Let that error through, or run the statement in a savepoint.',
    { cause },
  );
}

export function databaseClosed(): Error {
  return new Error(
    'The database has been closed: the application has shut down, or has ended its pool.',
  );
}
