/** A companion's part in boot and shutdown. The steps are listed in their order. */
export interface LifecycleParticipant {
  /** After discovery, before any `onModuleInit`. An error fails the boot. */
  init?(): void | Promise<void>;
  /** After every `onApplicationBootstrap`: begin work of your own. A passive application skips it. */
  start?(): void | Promise<void>;
  /** Shutdown begins: start no more work. It is called even if `init` or `start` was not. */
  stop?(): void | Promise<void>;
  /**
   * The work that had begun has ended or was abandoned, and the application's databases are still
   * open. Servers are open too, so calls can arrive until `close`.
   */
  drained?(): void | Promise<void>;
  /** After every other module's shutdown hooks: close what you opened. Last added, first closed. */
  close?(): void | Promise<void>;
  /**
   * Time has run out, or the process is ending: report what will be lost, synchronously. It comes
   * before tasks are abandoned, and can come more than once.
   */
  abandon?(reason: string): void;
}

export interface LifecycleSteps {
  readonly isShuttingDown: boolean;
  /** In milliseconds. */
  readonly shutdownTimeout: number;
  add(participant: LifecycleParticipant): void;
}

/** Work outside of any executor that shutdown and `settled()` must wait for. */
export interface PendingWorkList {
  readonly isIdle: boolean;
  /** @returns the function that marks the end; only its first call counts */
  begin(name: string): () => void;
  /** The caller remains responsible for a rejection. */
  track<Result>(name: string, work: Promise<Result>): Promise<Result>;
  names(): string[];
}
