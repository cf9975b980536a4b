/** An argument of a `@Durable` call cannot be stored, or is too large. Nothing was stored. */
export class UnstorableArgumentError extends TypeError {
  override readonly name = 'UnstorableArgumentError';

  constructor(
    readonly task: string,
    /** Such as `'args[0].customer.onPaid'`. */
    readonly path: string,
    problem: string,
  ) {
    super(`${task} cannot be stored: ${path} ${problem}`);
  }
}

/** The caller's transaction cannot hold the job, so the two could not commit together. */
export class ForeignTransactionError extends Error {
  override readonly name = 'ForeignTransactionError';

  constructor(
    readonly task: string,
    options?: ErrorOptions,
  ) {
    super(
      `${task} was called in a transaction that is not on the database of DurableModule, so its ` +
        'job cannot commit with it. Give DurableModule that PostgreSQL database, or accept a gap ' +
        "between the two writes with @Durable({ enqueue: 'after-commit' }).",
      options,
    );
  }
}

/** Why a job that has taken down one worker after another is a dead letter. */
export class JobCrashedError extends Error {
  override readonly name = 'JobCrashedError';

  constructor(
    readonly task: string,
    readonly crashes: number,
  ) {
    super(`${task} was given up: its worker died or stopped answering ${crashes} times in a row.`);
  }
}
