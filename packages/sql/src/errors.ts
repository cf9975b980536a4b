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
  ...['57P01', '57P02', '57P03'], // shutdown, crash and recovery
  ...['57014', '57P05', '25P03', '25P04', LOCK_NOT_AVAILABLE], // the server's timeouts
  ...['40001', '40P01'], // it gave way to another transaction
  '25006', // read-only: a primary has become a standby
]);

/** pg gives these no code. */
const LOST_CONNECTION =
  /^(Connection terminated|Client has encountered a connection error|Client was closed|timeout expired|timeout exceeded when trying to connect)/;

interface DriverError {
  readonly code?: string;
  readonly severity?: string;
  readonly syscall?: string;
  readonly message?: string;
}

/** Whether the trouble is the database's and not the statement's, so that trying again can help. */
export function isOutage(error: unknown): boolean {
  return causeChain(error).some((link) => {
    const { code = '', severity, syscall, message = '' } = Object(link) as DriverError;
    // PgBouncer reports a lost server so. As a mere ERROR, the code means a malformed statement.
    if (code === '08P01') return severity === 'FATAL';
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
