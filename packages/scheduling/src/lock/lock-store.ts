/** One job's lock. Times are milliseconds since the epoch. A job with no record has all zeros. */
export interface LockState {
  /** The store's clock. */
  readonly now: number;
  /** The fencing token of the latest holder. */
  readonly token: number;
  /** The latest tick that was claimed. */
  readonly tick: number;
  /** By the store's clock. While it is ahead, the lock is held. After that, it is when the run ended. */
  readonly leaseEnd: number;
}

export interface LockChange {
  /** The token that was read. */
  readonly expectedToken: number;
  readonly token: number;
  readonly tick: number;
  /** Milliseconds from the store's now. With 0, the tick is recorded and nothing is held. */
  readonly lease: number;
}

/** Each operation is atomic. Which tick may run is not the store's decision. */
export interface LockConnection {
  read(job: string): Promise<LockState>;
  /** Writes the change, if the token is still the expected one and the lock is not held. */
  acquire(job: string, change: LockChange): Promise<boolean>;
  /** Ends the lease `lease` milliseconds from now, if `token` still holds it. 0 releases it. */
  extend(job: string, token: number, lease: number): Promise<boolean>;
  close?(): Promise<void>;
}

/** Where the nodes of a cluster agree on who runs a tick. Each application opens it once. */
export interface LockStore {
  open(): Promise<LockConnection>;
}
