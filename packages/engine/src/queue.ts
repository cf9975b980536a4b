/** What holds for a queue in the whole cluster, and across restarts. */
export interface QueueControls {
  readonly isPaused?: boolean;
  /** Replaces the configured slots of each process. `null` gives them back. */
  readonly concurrency?: number | null;
}

export interface StoredQueue {
  readonly queue: string;
  readonly waiting: number;
  readonly delayed: number;
  readonly running: number;
  readonly dead: number;
  /** For how many milliseconds the oldest waiting job has been due. 0 if none waits. */
  readonly oldestWaiting: number;
  /** The waiting jobs by method and classes. `limited` of them could not start now for a key or a limit. */
  readonly backlog: readonly {
    name: string;
    classes?: readonly string[];
    waiting: number;
    limited: number;
  }[];
  readonly controls: QueueControls;
}

export interface OutcomeCount {
  readonly queue: string;
  readonly name: string;
  readonly outcome: 'completed' | 'recovered' | 'retried' | 'dead';
  readonly count: number;
}
