/** One schedule's lock. Times are milliseconds since the epoch. With no record, all are zero. */
export interface LockState {
  /** The store's clock. */
  readonly now: number;
  /** The fencing token of the latest holder. */
  readonly token: number;
  /** The latest tick that was claimed. */
  readonly tick: number;
  /** By the store's clock. While it is ahead, the lock is held. After that, it is when the run ended. */
  readonly leaseEnd: number;
  /** The latest `trigger` that `acquire` was given, if the store keeps it. */
  readonly trigger?: string;
  /** What `setPaused` has stored. */
  readonly paused?: boolean;
}

export interface LockChange {
  /** The token that was read. */
  readonly expectedToken: number;
  readonly token: number;
  readonly tick: number;
  /** Milliseconds from the store's now. With 0, the tick is recorded and nothing is held. */
  readonly lease: number;
  /** Unique to this change. It tells a change that is sent again from a rival's with the same token. */
  readonly holder?: string;
  /** The trigger that the tick belongs to. `undefined` keeps the stored one. */
  readonly trigger?: string;
}

/** Each operation is atomic. Which tick may run is not the store's decision. */
export interface LockConnection {
  read(job: string): Promise<LockState>;
  /**
   * Writes the change, if the token is still the expected one and the lock is not held. It also
   * succeeds if the stored token and holder are this change's, as after an answer that was lost.
   */
  acquire(job: string, change: LockChange): Promise<boolean>;
  /**
   * Ends the lease `lease` milliseconds from now, if `token` still holds it. With 0 it releases the
   * lock and forgets the holder, and succeeds as long as `token` is the stored one.
   */
  extend(job: string, token: number, lease: number): Promise<boolean>;
  /** Without it, a job cannot be paused for the cluster. */
  setPaused?(job: string, paused: boolean): Promise<void>;
  /** Called when a request got no answer in time. Later requests should use a new connection. */
  reconnect?(): void;
  close?(): Promise<void>;
}

/** Where the nodes of a cluster agree on who runs a tick. Each application opens it once. */
export interface LockStore {
  open(): Promise<LockConnection>;
}
