export interface QueueDeclaration {
  readonly name: string;
  /** For how many milliseconds a job is kept that is cancelled while no worker has it. */
  readonly keepFinished: number;
  /** Workers remove dead letters that are older. Default: never. */
  readonly keepDead?: number;
}

/** A `@Durable` method of this process. */
export interface MethodDeclaration {
  /** `Class.method`, for errors. */
  readonly owner: string;
  readonly name: string;
  readonly queue: string;
  /** See `NewJob.setup`. */
  readonly setup: string;
  readonly hasOrderKey: boolean;
  readonly concurrencyLimit?: { name: string; max: number; hasKey: boolean };
  readonly rateLimit?: { name: string; max: number; per: number; hasKey: boolean };
}

export interface Declaration {
  readonly queues: readonly QueueDeclaration[];
  readonly methods: readonly MethodDeclaration[];
  /**
   * The last declaration decides a limit, and what a queue keeps. With this, it only fills in what
   * has never been declared.
   */
  readonly isTentative?: boolean;
}
